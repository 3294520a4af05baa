-- KEYS: turns, the thread's hash. ARGV: how many turns stay. The fences stay too.
local count = tonumber(ARGV[1])
if count == 0 then
  redis.call('UNLINK', KEYS[1])
else
  redis.call('LTRIM', KEYS[1], 0, count - 1)
end
local fields = redis.call('HGETALL', KEYS[2])
for i = 1, #fields, 2 do
  if string.sub(fields[i], 1, 6) == 'place:' and tonumber(fields[i + 1]) >= count then
    redis.call('HDEL', KEYS[2], fields[i])
  end
end
return 1
