-- KEYS: a hash. ARGV: a field, and its value unless it has one. Only a script can write to a full Redis.
return redis.call('HSETNX', KEYS[1], ARGV[1], ARGV[2])
