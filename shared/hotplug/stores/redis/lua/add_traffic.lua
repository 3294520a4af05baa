-- KEYS: how far the streams have been folded, the expiries, and then for each bucket its counts and its rankings.
-- ARGV: how far the streams are expected to have been folded, and how far after this; each bucket's expiry and entries;
-- the names of the rankings.
if (redis.call('GET', KEYS[1]) or '') ~= ARGV[1] then return 0 end
redis.call('SET', KEYS[1], ARGV[2])

local rankings = {unpack(ARGV, 4)}
local first_key = 3
for _, bucket in ipairs(cmsgpack.unpack(ARGV[3])) do
  local expires, entries = unpack(bucket)
  for i = 0, #rankings do
    redis.call('ZADD', KEYS[2], expires, KEYS[first_key + i])
  end
  for _, entry in ipairs(entries) do
    local key, counts, tenant = unpack(entry)
    for i, name in ipairs(rankings) do
      if tenant and counts[name] then
        redis.call('ZINCRBY', KEYS[first_key + i], counts[name], tenant)
      end
    end
    add_usage(KEYS[first_key], key, counts)
  end
  first_key = first_key + 1 + #rankings
end
return 1
