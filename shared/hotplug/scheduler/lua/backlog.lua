-- Returns the counts of all, ready, leased and parked jobs; the oldest ready job's age;
-- each gate's name, state and count of waiting jobs; and the workers that may be alive.
-- An outage of Redis ends every lease, so a worker whose lease has ended stays listed until its jobs are freed.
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
  redis.call('ZRANGE', WORKERS, 0, -1),
}
