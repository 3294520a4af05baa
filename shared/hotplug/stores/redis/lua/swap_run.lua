-- KEYS: the record, the lists that it leaves, the lists that it joins.
-- ARGV: the expected version, how many lists it leaves, the old cursor, the new cursor, 'head', the head, more fields.
local version = redis.call('HGET', KEYS[1], 'version') or '0'
if version ~= ARGV[1] then
  return redis.call('HGET', KEYS[1], 'head') == ARGV[6] and 1 or 0
end
redis.call('HSET', KEYS[1], unpack(ARGV, 5))
local leaves = tonumber(ARGV[2])
for i = 2, #KEYS do
  if i <= leaves + 1 then
    redis.call('ZREM', KEYS[i], ARGV[3])
  else
    redis.call('ZADD', KEYS[i], 0, ARGV[4])
  end
end
return 1
