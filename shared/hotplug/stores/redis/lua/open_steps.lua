-- KEYS: steps. ARGV: attempt.
return fence(KEYS[1], 'fence', ARGV[1]) or redis.call('HGETALL', KEYS[1])
