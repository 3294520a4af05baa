-- KEYS: one ranking of each bucket. ARGV: how many tenants to take from each.
-- Returns a list for each bucket, in which each tenant is followed by its count.
local found = {}
for i, ranking in ipairs(KEYS) do
  found[i] = redis.call('ZREVRANGE', ranking, 0, ARGV[1] - 1, 'WITHSCORES')
end
return found
