-- ARGV: the worker, the limit, the limit for urgent jobs, the seconds of a lease, the limit for invitations.
-- Returns the time, whether more are ready, the next due time or '', each claim's run id, number and `abandoned`,
-- and the names of the watched gates.
local worker, limit, urgent_limit = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])
if not is_open() then return {as_text(now()), 0, '', {}, {}} end

for _, run_id in ipairs(redis.call('ZRANGEBYSCORE', DUE, '-inf', now(), 'LIMIT', 0, 500)) do
  unpark(load(run_id))
end

local function gate_of(job, name)
  for _, wait in ipairs(job.waits) do
    if wait.gate.name == name then return wait.gate end
  end
end

-- Wakes the jobs whose turn is near. Returns when to do so again, or nil if that takes a free place or a new job.
local function call_from_line(name, pace)
  for _ = 1, tonumber(ARGV[5]) do
    local surprised = pace.is_shut and first_in(name .. '/limit')
    local run_id = surprised or first_in(name)
    if not run_id then return nil end
    local job = load(run_id)
    local gate = gate_of(job, name)
    if not surprised then
      if next_invitation(pace) > now() then return next_invitation(pace) + TICK end
      if not has_room(name, worker, gate.places) then return nil end
    end
    unpark(job)
    if not surprised and job.state == 'ready' then
      invite(pace, gate.cost)
      save_pace(name, pace)
      job.invited = gate
      if gate.places then take_place(job, name, worker, job.run_id) end
      save(job)
    end
  end
  return now()
end

local watched, next_due = {}, nil
for _, name in ipairs(redis.call('HKEYS', PACES)) do
  local pace = load_pace(name)
  local again = call_from_line(name, pace)
  next_due = again and math.min(again, next_due or again) or next_due
  local anyone_waits = waiting_at(name) > 0
  if not anyone_waits and is_idle(pace) then
    redis.call('HDEL', PACES, name)
  elseif anyone_waits or state_of(pace) ~= 'open' then
    table.insert(watched, name)
  end
end

local claimed = {}
local function claim_between(min, max, count)
  local found = redis.call('ZRANGEBYSCORE', READY, min, max, 'WITHSCORES', 'LIMIT', 0, count)
  for i = 1, #found, 2 do
    local job, virtual_time = load(found[i]), tonumber(found[i + 1])
    if virtual_time > clock(job.priority) then
      redis.call('HSET', STATE, 'clock ' .. job.priority, virtual_time)
      redis.call('ZREMRANGEBYSCORE', FLOWS, job.priority * PRIORITY_SPAN, virtual_time)
    end
    displace(job)
    local number = lease(job, worker, ARGV[4])
    table.insert(claimed, {job.run_id, number, job.abandoned and 1 or 0})
  end
end
claim_between(0, PRIORITY_SPAN - 1, urgent_limit)
claim_between(PRIORITY_SPAN, '+inf', limit)

local _, first_due = lowest(DUE)
next_due = first_due and math.min(first_due, next_due or first_due) or next_due
return {as_text(now()), any_ready() and 1 or 0, next_due and as_text(next_due) or '', claimed, watched}
