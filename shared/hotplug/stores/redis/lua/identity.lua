-- KEYS: identity. ARGV: the UUID to use if there is none yet.
local identity = redis.call('GET', KEYS[1])
if identity then return identity end
redis.call('SET', KEYS[1], ARGV[1])
return ARGV[1]
