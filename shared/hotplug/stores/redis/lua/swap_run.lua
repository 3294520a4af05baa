-- KEYS: the record, the lists that it leaves, the lists that it joins, the days with usage, a day for each entry;
-- and if there is a sample, the stream of samples.
-- ARGV: the expected version, how many lists it leaves, the old cursor, the new cursor, the entries of usage to add,
-- a sample of traffic or nothing, 'head', the head, more fields.
local version = redis.call('HGET', KEYS[1], 'version') or '0'
if version ~= ARGV[1] then
  return redis.call('HGET', KEYS[1], 'head') == ARGV[8] and 1 or 0
end
redis.call('HSET', KEYS[1], unpack(ARGV, 7))

if ARGV[6] ~= '' then
  -- Runtimes fold the stream every few seconds. The cap is for a store that is used without one.
  redis.call('XADD', table.remove(KEYS), 'MAXLEN', '~', 100000, '*', 'sample', ARGV[6])
end

local entries = cmsgpack.unpack(ARGV[5])
local days = #KEYS - #entries
for i, entry in ipairs(entries) do
  local day, key, counts = unpack(entry)
  redis.call('SADD', KEYS[days], day)
  add_usage(KEYS[days + i], key, counts)
end

local leaves = tonumber(ARGV[2])
for i = 2, days - 1 do
  if i <= leaves + 1 then
    redis.call('ZREM', KEYS[i], ARGV[3])
  else
    redis.call('ZADD', KEYS[i], 0, ARGV[4])
  end
end
return 1
