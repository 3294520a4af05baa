-- Jobs and their states. `memory.py` has the same functions, under the same names.

-- A stored job has the fields of `Job`, and these:
--   state      'parked', 'blocked', 'ready' or 'leased'
--   turn       its member of TURNS, once it has joined its thread
--   worker     who has the lease
--   lease      that lease's number
--   woken      the job that it was woken with while it was leased
--   abandoned  a worker died with it
--   positions  its members of LINES, by line
--   places     its members of PLACES, by '<gate> <holder>'
--   invited    the gate that woke it, until it has passed that
local function load(run_id)
  local packed = redis.call('HGET', JOBS, run_id)
  return packed and cmsgpack.unpack(packed)
end

local function save(job)
  redis.call('HSET', JOBS, job.run_id, cmsgpack.pack(job))
end

-- `new` in place of a stored job, with what the scheduler has noted of that.
local function replace(job, new)
  new.turn = job.turn
  new.abandoned = job.abandoned
  new.places = job.places
  return new
end

-- Ready jobs

local function clock(priority)
  return tonumber(redis.call('HGET', STATE, 'clock ' .. priority)) or priority * PRIORITY_SPAN
end

-- A flow that has been idle starts at the clock, and so before every flow that has a backlog.
local function next_virtual_time(job)
  local flow = job.priority .. ' ' .. job.flow
  local start = math.max(clock(job.priority), tonumber(redis.call('ZSCORE', FLOWS, flow)) or 0)
  redis.call('ZADD', FLOWS, start + 1 / job.weight, flow)
  return start
end

local function make_ready(job, at_front)
  local virtual_time = at_front and job.priority * PRIORITY_SPAN or next_virtual_time(job)
  redis.call('ZADD', READY, virtual_time, job.run_id)
  redis.call('ZADD', READY_SINCE, now(), job.run_id)
  job.state = 'ready'
end

-- The gate that a job names

local function has_place_for(job)
  return not job.gate or job.priority == URGENT or has_room(job.gate.name, FLEET, job.gate.places)
end

local function take_job_place(job)
  if job.gate and job.priority ~= URGENT then
    take_place(job, job.gate.name, FLEET, job.run_id)
  end
end

local function fill_places(name)
  while true do
    local run_id = first_in(name)
    local job = run_id and load(run_id)
    if not job or not has_place_for(job) then return end
    leave_lines(job)
    take_job_place(job)
    make_ready(job)
    save(job)
  end
end

-- Gives back all that a job holds behind any gate.
local function vacate(job)
  local places = job.places or {}
  job.places = nil
  for _, member in pairs(places) do
    redis.call('ZREM', PLACES, member)
    local name, worker = string.match(member, '^(%S+) (%S+)')
    if worker == FLEET then fill_places(name) end
  end
end

-- For a job that its thread does not hold back.
local function admit(job, at_front)
  if has_place_for(job) then
    take_job_place(job)
    make_ready(job, at_front)
  else
    job.state = 'blocked'
    join_line(job.gate.name, job, at_front)
  end
  save(job)
end

-- Threads

local function join_thread(job)
  if job.thread and not job.turn then
    job.turn = string.format('%s %015d %s', job.thread, redis.call('HINCRBY', STATE, 'turn', 1), job.run_id)
    redis.call('ZADD', TURNS, 0, job.turn)
  end
end

local function first_turn(thread)
  return starting_with(TURNS, thread, 1)[1]
end

local function thread_of(turn)
  return string.match(turn, '^%S+')
end

local function must_wait_for_thread(job)
  return job.priority ~= URGENT and job.turn and first_turn(thread_of(job.turn)) ~= job.turn
end

local function leave_thread(job)
  if not job.turn then return end
  redis.call('ZREM', TURNS, job.turn)
  local turn = first_turn(thread_of(job.turn))
  job.turn = nil
  local following = turn and load(last_word(turn))
  if following and following.state == 'blocked' and not following.positions then
    admit(following)
  end
end

-- Moving between states

local function park(job, due)
  vacate(job)
  redis.call('ZADD', DUE, due, job.run_id)
  job.state = 'parked'
  save(job)
end

-- One that was invited, and then refused, is again at the front of that line.
local function line_up(job, invited)
  for _, wait in ipairs(job.waits) do
    local name = wait.gate.name
    if redis.call('HEXISTS', PACES, name) == 0 or not is_open() then -- A rebuild learns of outages from the jobs.
      local pace = load_pace(name)
      if wait.kind == 'outage' then shut(pace) end
      save_pace(name, pace)
    end
    for _, line in ipairs(lines_of(wait)) do
      join_line(line, job, invited and invited.name == name)
    end
  end
  park(job, job.deadline or math.huge)
end

-- Puts a job that is in no state yet into the one that it belongs in.
local function place(job, at_front)
  vacate(job)
  local due, invited = job.due, job.invited
  job.due, job.invited = nil, nil
  if due and due > now() then
    return park(job, due)
  end
  join_thread(job)
  if must_wait_for_thread(job) then
    job.state = 'blocked'
    job.waits = nil
    save(job)
  elseif job.waits then
    line_up(job, invited)
  else
    admit(job, at_front)
  end
end

local function lease_member(job)
  return string.format('%s %s %d', job.worker, job.run_id, job.lease)
end

-- Takes a job out of its state. It stays in its thread, and keeps its places.
local function displace(job)
  leave_lines(job)
  if job.state == 'parked' then
    redis.call('ZREM', DUE, job.run_id)
  elseif job.state == 'ready' then
    redis.call('ZREM', READY, job.run_id)
    redis.call('ZREM', READY_SINCE, job.run_id)
    if not any_ready() then
      redis.call('DEL', FLOWS) -- With nobody waiting, no flow owes another a turn.
    end
  elseif job.state == 'leased' then
    redis.call('ZREM', LEASES, lease_member(job))
    job.worker, job.lease = nil, nil
  end
end

-- Ends the wait of a parked job. One that was at a gate has started already, and so goes before those that have not.
local function unpark(job)
  local was_at_gate = job.waits ~= nil
  displace(job)
  job.waits = nil
  place(job, was_at_gate)
end

-- Returns the lease's number.
local function lease(job, worker, lease_seconds)
  redis.call('ZADD', WORKERS, 'NX', now() + lease_seconds, worker)
  job.state = 'leased'
  job.worker = worker
  job.lease = redis.call('HINCRBY', STATE, 'lease', 1)
  redis.call('ZADD', LEASES, 0, lease_member(job))
  save(job)
  return job.lease
end

-- For a stored job that is not leased. Returns whether `new` was any sooner.
local function bring_forward(job, new)
  local sooner = new.priority == URGENT and not new.due and job.priority ~= URGENT
  if job.state == 'parked' and not new.waits then
    sooner = sooner or (new.due or 0) < tonumber(redis.call('ZSCORE', DUE, job.run_id))
  end
  if sooner then
    displace(job)
    place(replace(job, new))
  end
  return sooner
end

-- Frees up to `limit` jobs of a worker that is gone, and forgets the worker with the last. Returns how many.
local function free_jobs(worker, limit)
  local leases = starting_with(LEASES, worker, limit)
  for _, member in ipairs(leases) do
    local job = load(string.match(member, '(%S+) %d+$'))
    displace(job)
    job.abandoned = true
    place(job.woken and replace(job, job.woken) or job, true)
  end
  if #leases < limit then
    redis.call('ZREM', WORKERS, worker)
    redis.call('HDEL', STATE, 'steady ' .. worker)
  end
  return #leases
end

