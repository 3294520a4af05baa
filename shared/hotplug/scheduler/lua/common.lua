-- Goes before each of the scheduler's scripts. `memory.py` has the same functions, under the same names.
local JOBS = KEYS[1]        -- hash: each job by its run's id, in MessagePack
local READY = KEYS[2]       -- sorted set: run ids, by priority and then by virtual time
local READY_SINCE = KEYS[3] -- sorted set: the same ids, by when they became ready
local FLOWS = KEYS[4]       -- sorted set: '<priority> <flow>', by the virtual time of the flow's next job
local DUE = KEYS[5]         -- sorted set: the ids of parked runs, by when they are due
local TURNS = KEYS[6]       -- sorted set in the order of its text: '<thread> <number> <run id>'
local LEASES = KEYS[7]      -- sorted set in the order of its text: '<worker> <run id>'
local WORKERS = KEYS[8]     -- sorted set: workers, by when their leases end
local STATE = KEYS[9]       -- hash: the virtual clocks, the last turn's number, and the state of repairs

local URGENT = 0
local PRIORITY_SPAN = 2 ^ 40 -- Each priority has a range of virtual time to itself.

-- The value of one field of an INFO section. Some hosted servers hide some.
local function server_info(section, field)
  local text = redis.pcall('INFO', section)
  return type(text) == 'string' and string.match(text, '\n' .. field .. ':(%w+)') or ''
end

-- An ACL that does not allow TIME still allows INFO, which is slower.
local time
local function now()
  if not time then
    local parts = redis.pcall('TIME')
    time = parts.err and server_info('server', 'server_time_usec') / 1e6 or parts[1] + parts[2] / 1e6
  end
  return time
end

-- Redis would cut a number in a reply down to an integer.
local function as_text(number)
  return string.format('%.6f', number)
end

local function is_open()
  return redis.call('HEXISTS', STATE, 'open') == 1
end

local function any_ready()
  return redis.call('ZCARD', READY) > 0
end

-- The lowest member of a sorted set, and its score.
local function lowest(key)
  local found = redis.call('ZRANGE', key, 0, 0, 'WITHSCORES')
  return found[1], tonumber(found[2])
end

-- The members of TURNS or LEASES whose first word is `word`.
local function starting_with(key, word, limit)
  return redis.call('ZRANGEBYLEX', key, '[' .. word .. ' ', '(' .. word .. '!', 'LIMIT', 0, limit)
end

local function last_word(member)
  return string.match(member, '%S+$')
end

-- A stored job has the fields of `Job`, and these:
--   state      'parked', 'blocked', 'ready' or 'leased'
--   turn       its member of TURNS, once it has joined its thread
--   worker     who has the lease
--   woken      the job that it was woken with while it was leased
--   abandoned  a worker died with it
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

local function leave_thread(job)
  if not job.turn then return end
  redis.call('ZREM', TURNS, job.turn)
  local turn = first_turn(thread_of(job.turn))
  job.turn = nil
  local following = turn and load(last_word(turn))
  if following and following.state == 'blocked' then
    make_ready(following)
    save(following)
  end
end

-- Moving between states

local function park(job, due)
  redis.call('ZADD', DUE, due, job.run_id)
  job.state = 'parked'
  save(job)
end

-- Puts a job that is in no state yet into the one that it belongs in.
local function place(job, at_front)
  if job.keeps_thread then join_thread(job) end
  local due = job.due
  job.due = nil
  if due and due > now() then
    return park(job, due)
  end
  join_thread(job)
  if job.priority ~= URGENT and job.turn and first_turn(thread_of(job.turn)) ~= job.turn then
    job.state = 'blocked'
  else
    make_ready(job, at_front)
  end
  save(job)
end

-- Takes a job out of its state. It stays in its thread.
local function displace(job)
  if job.state == 'parked' then
    redis.call('ZREM', DUE, job.run_id)
  elseif job.state == 'ready' then
    redis.call('ZREM', READY, job.run_id)
    redis.call('ZREM', READY_SINCE, job.run_id)
    if not any_ready() then
      redis.call('DEL', FLOWS) -- With nobody waiting, no flow owes another a turn.
    end
  elseif job.state == 'leased' then
    redis.call('ZREM', LEASES, job.worker .. ' ' .. job.run_id)
    job.worker = nil
  end
end

local function lease(job, worker, lease_seconds)
  redis.call('ZADD', WORKERS, 'NX', now() + lease_seconds, worker)
  redis.call('ZADD', LEASES, 0, worker .. ' ' .. job.run_id)
  job.state = 'leased'
  job.worker = worker
  save(job)
end

-- For a stored job that is not leased. Returns whether `new` was any sooner.
local function bring_forward(job, new)
  local sooner = new.priority == URGENT and not new.due and job.priority ~= URGENT
  if job.state == 'parked' then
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
    local job = load(last_word(member))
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

