-- KEYS: a hash. ARGV: attempt, then fields and values.
local fenced = fence(KEYS[1], 'fence', ARGV[1])
if fenced then return fenced end
for i = 2, #ARGV, 2 do
  redis.call('HSET', KEYS[1], ARGV[i], ARGV[i + 1])
end
return 1
