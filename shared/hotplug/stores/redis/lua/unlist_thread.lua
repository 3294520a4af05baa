-- KEYS: the hash of entries, the thread's lists. ARGV: its field in the hash, the time that it must still have.
local stored = redis.call('HGET', KEYS[1], ARGV[1])
if not stored or string.sub(stored, 1, #ARGV[2]) ~= ARGV[2] then return 0 end
redis.call('HDEL', KEYS[1], ARGV[1])
for i = 2, #KEYS do
  redis.call('ZREM', KEYS[i], ARGV[2] .. ':' .. ARGV[1])
end
return 1
