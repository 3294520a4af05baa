-- The lines in front of gates, and the places behind them. `lines.py` has the same functions, and explains them.

-- The first in a line, or in one priority of it: its run id, priority and virtual time.
local function first_in(line, priority)
  local member = starting_with(LINES, priority and line .. ' ' .. priority or line, 1)[1]
  if not member then return nil end
  local its_priority, virtual_time, run_id = string.match(member, '^%S+ (%S+) (%S+) (%S+)$')
  return run_id, tonumber(its_priority), tonumber(virtual_time)
end

local function length_of(line)
  return redis.call('ZLEXCOUNT', LINES, range_of(line))
end

local function line_clock(line, priority)
  local _, _, virtual_time = first_in(line, priority)
  return virtual_time or 0
end

local function flow_in(line, job)
  return line .. ' ' .. job.priority .. ' ' .. job.flow
end

local function virtual_time_in(line, job)
  local member = starting_with(LINE_FLOWS, flow_in(line, job), 1)[1]
  return math.max(line_clock(line, job.priority), member and tonumber(last_word(member)) or 0)
end

local function take_virtual_time(line, job)
  local start, flow = virtual_time_in(line, job), flow_in(line, job)
  redis.call('ZREMRANGEBYLEX', LINE_FLOWS, range_of(flow))
  redis.call('ZADD', LINE_FLOWS, 0, flow .. ' ' .. as_text(start + 1 / job.weight))
  return start
end

local function join_line(line, job, at_front)
  local virtual_time = at_front and line_clock(line, job.priority) or take_virtual_time(line, job)
  local position = string.format('%s %d %020.6f %s', line, job.priority, virtual_time, job.run_id)
  redis.call('ZADD', LINES, 0, position)
  job.positions = job.positions or {}
  job.positions[line] = position
end

local function leave_lines(job)
  for line, position in pairs(job.positions or {}) do
    redis.call('ZREM', LINES, position)
    if not first_in(line, job.priority) then
      redis.call('ZREMRANGEBYLEX', LINE_FLOWS, range_of(line .. ' ' .. job.priority))
    end
  end
  job.positions = nil
end

local function overtake(line, job)
  local first, priority, virtual_time = first_in(line)
  if not first or job.priority < priority then return true end
  if job.priority > priority or virtual_time_in(line, job) > virtual_time then return false end
  take_virtual_time(line, job)
  return true
end

local function lines_of(wait)
  local name = wait.gate.name
  if wait.kind == 'backoff' then return {name .. '/backoff'} end
  return wait.kind == 'limit' and {name, name .. '/limit'} or {name}
end

local function waiting_at(name)
  return length_of(name) + length_of(name .. '/backoff')
end

-- Places

local FLEET = '*'

local function has_room(gate, worker, places)
  return not places or redis.call('ZLEXCOUNT', PLACES, range_of(gate .. ' ' .. worker)) < places
end

local function take_place(job, gate, worker, holder)
  local member = gate .. ' ' .. worker .. ' ' .. holder
  redis.call('ZADD', PLACES, 0, member)
  job.places = job.places or {}
  job.places[gate .. ' ' .. holder] = member
end

local function give_back_place(job, gate, holder)
  local member = job.places and job.places[gate .. ' ' .. holder]
  if member then
    redis.call('ZREM', PLACES, member)
    job.places[gate .. ' ' .. holder] = nil
  end
end

