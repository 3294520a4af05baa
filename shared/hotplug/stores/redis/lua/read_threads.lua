-- KEYS: the hash of entries, a list. ARGV: the upper bound as ZREVRANGEBYLEX takes it, how many to read.
local entries = {}
for i, cursor in ipairs(redis.call('ZREVRANGEBYLEX', KEYS[2], ARGV[1], '-', 'LIMIT', 0, ARGV[2])) do
  entries[i] = redis.call('HGET', KEYS[1], string.match(cursor, ':(.*)'))
end
return entries
