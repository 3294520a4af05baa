-- KEYS: the record, the lists that it belongs in. ARGV: the version that those lists belong to, its cursor.
if redis.call('HGET', KEYS[1], 'version') ~= ARGV[1] then return 0 end
for i = 2, #KEYS do
  redis.call('ZADD', KEYS[i], 0, ARGV[2])
end
return 1
