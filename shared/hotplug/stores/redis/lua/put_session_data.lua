-- KEYS: the data, its fences. ARGV: run id, attempt; then, unless this only fences: the key, and the value unless it is removed.
local fenced = fence(KEYS[2], ARGV[1], ARGV[2])
if fenced then return fenced end
if ARGV[4] then
  redis.call('HSET', KEYS[1], ARGV[3], ARGV[4])
elseif ARGV[3] then
  redis.call('HDEL', KEYS[1], ARGV[3])
end
return 1
