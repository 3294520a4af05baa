-- KEYS: turns, the thread's hash. ARGV: run id, attempt, and the turn unless this only fences.
local fenced = fence(KEYS[2], 'fence:' .. ARGV[1], ARGV[2])
if fenced or not ARGV[3] then return fenced or 1 end

local own_name = '\4' .. ARGV[1] .. '\4'
local first = redis.call('LINDEX', KEYS[1], 0)
if not first then
  redis.call('RPUSH', KEYS[1], own_name .. ARGV[3])
elseif string.sub(first, 1, #own_name) == own_name then
  redis.call('LSET', KEYS[1], 0, own_name .. ARGV[3])
else
  local place = redis.call('HGET', KEYS[2], 'place:' .. ARGV[1])
  if place then
    redis.call('LSET', KEYS[1], place, ARGV[3])
  else
    redis.call('HSET', KEYS[2], 'place:' .. ARGV[1], redis.call('RPUSH', KEYS[1], ARGV[3]) - 1)
  end
end
return 1
