-- KEYS: turns, the thread's hash. ARGV: run id, attempt, and the turn unless this only fences.
local fenced = fence(KEYS[2], 'fence:' .. ARGV[1], ARGV[2])
if fenced or not ARGV[3] then return fenced or 1 end
local place = redis.call('HGET', KEYS[2], 'place:' .. ARGV[1])
if place then
  redis.call('LSET', KEYS[1], place, ARGV[3])
else
  redis.call('HSET', KEYS[2], 'place:' .. ARGV[1], redis.call('RPUSH', KEYS[1], ARGV[3]) - 1)
end
return 1
