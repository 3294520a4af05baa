-- ARGV: the worker, the seconds of a lease. Returns how many jobs of silent workers it freed.
local worker, lease_seconds = ARGV[1], tonumber(ARGV[2])

local lease_ends = tonumber(redis.call('ZSCORE', WORKERS, worker)) or 0
local steady_since = tonumber(redis.call('HGET', STATE, 'steady ' .. worker))
redis.call('ZADD', WORKERS, now() + lease_seconds, worker)
if not steady_since or lease_ends < now() + lease_seconds / 2 then
  steady_since = now()
  redis.call('HSET', STATE, 'steady ' .. worker, steady_since)
end
if now() - steady_since < lease_seconds / 2 then return 0 end

local freed = 0
for _, silent in ipairs(redis.call('ZRANGEBYSCORE', WORKERS, '-inf', now(), 'LIMIT', 0, 10)) do
  freed = freed + free_jobs(silent, 500)
end
return freed
