-- KEYS: the hash of entries, the thread's lists. ARGV: its field in the hash, its time, the rest of its entry.
local field, time = ARGV[1], ARGV[2]
local old = redis.call('HGET', KEYS[1], field)
local old_time = old and string.sub(old, 1, #time)
if old and tonumber(old_time) >= tonumber(time) then return 0 end
for i = 2, #KEYS do
  redis.call('ZADD', KEYS[i], 0, time .. ':' .. field)
  if old then redis.call('ZREM', KEYS[i], old_time .. ':' .. field) end
end
redis.call('HSET', KEYS[1], field, time .. ARGV[3])
return 1
