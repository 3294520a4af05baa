-- KEYS: the hash that has the fences, then the other keys to delete. ARGV: for each fence, its field and its attempt.
redis.call('UNLINK', unpack(KEYS))
for i = 1, #ARGV, 2 do
  redis.call('HSET', KEYS[1], ARGV[i], ARGV[i + 1])
end
return 1
