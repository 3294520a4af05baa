-- Returns the counts of all, ready, leased and parked jobs; the oldest ready job's age;
-- each gate's name, state and count of waiting jobs; and the workers whose leases have not ended.
local gates = {}
for i, name in ipairs(redis.call('HKEYS', PACES)) do
  gates[i] = {name, state_of(load_pace(name)), waiting_at(name)}
end

local _, ready_since = lowest(READY_SINCE)
return {
  redis.call('HLEN', JOBS),
  redis.call('ZCARD', READY),
  redis.call('ZCARD', LEASES),
  redis.call('ZCARD', DUE),
  as_text(ready_since and now() - ready_since or 0),
  gates,
  redis.call('ZRANGEBYSCORE', WORKERS, now(), '+inf'),
}
