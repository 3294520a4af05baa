-- KEYS: the hash of entries, the thread's lists. ARGV: its field in the hash, its cursor, its entry.
local function time_in(cursor) return tonumber(string.match(cursor, '^%d+')) end

local old = redis.call('HGET', KEYS[1], ARGV[1])
if old and time_in(old) >= time_in(ARGV[2]) then return 0 end
for i = 2, #KEYS do
  redis.call('ZADD', KEYS[i], 0, ARGV[2])
  if old then redis.call('ZREM', KEYS[i], string.sub(old, 1, #ARGV[2])) end
end
redis.call('HSET', KEYS[1], ARGV[1], ARGV[2] .. ARGV[3])
return 1
