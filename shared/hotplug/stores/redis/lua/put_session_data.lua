-- KEYS: the data, its fences. ARGV: run id, attempt; then, unless this only fences: the key, and the value unless it is removed.
-- A first attempt has nobody to fence, so it leaves no field behind.
if ARGV[2] ~= '1' or redis.call('HEXISTS', KEYS[2], ARGV[1]) == 1 then
  local fenced = fence(KEYS[2], ARGV[1], ARGV[2])
  if fenced then return fenced end
end
if ARGV[4] then
  redis.call('HSET', KEYS[1], ARGV[3], ARGV[4])
elseif ARGV[3] then
  redis.call('HDEL', KEYS[1], ARGV[3])
end
return 1
