-- The rate and health of the gates that calls pass. `pace.py` has the same functions, and says what they mean.
-- Its constants, such as BURST, are put before this file.

local function load_pace(name)
  local packed = redis.call('HGET', PACES, name)
  if packed then return cmsgpack.unpack(packed) end
  return {free_at = 0, last_turn = 0, invited_until = 0, opens_at = 0, failed_runs = {}, reported_at = 0}
end

local function save_pace(name, pace)
  redis.call('HSET', PACES, name, cmsgpack.pack(pace))
end

local function state_of(pace)
  if pace.is_shut then return 'shut' end
  if now() < pace.opens_at then return 'paused' end
  if now() < pace.opens_at + OPENING_SECONDS then return 'opening' end
  return next(pace.failed_runs) and 'failing' or 'open'
end

local function next_turn(pace)
  return math.max(pace.free_at, pace.opens_at)
end

local function next_invitation(pace)
  return math.max(next_turn(pace), pace.invited_until) - LOOKAHEAD
end

local function longest_wait(pace, invited)
  if invited then return SHORT_WAIT end
  if pace.is_shut then return 0 end
  return pace.last_turn <= now() + TICK and SHORT_WAIT or HORIZON
end

local function after_call(pace, turn, cost)
  if pace.is_shut then
    return math.max(turn, now()) + math.max(cost, PROBE_INTERVAL)
  end
  if now() < pace.opens_at + OPENING_SECONDS then
    turn = math.max(turn, now())
    return turn + math.max(cost, 0.5 ^ (turn - pace.opens_at) / OPENING_RATE)
  end
  return math.max(turn, now() - BURST) + cost
end

local function take_turn(pace, cost)
  pace.last_turn = math.max(next_turn(pace), now())
  pace.free_at = after_call(pace, next_turn(pace), cost)
end

local function invite(pace, cost)
  pace.invited_until = after_call(pace, math.max(next_turn(pace), pace.invited_until), cost)
end

local function shut(pace)
  pace.is_shut = true
  pace.free_at = math.max(pace.free_at, now() + PROBE_INTERVAL)
  pace.reported_at = now()
end

local function count_keys(set)
  local count = 0
  for _ in pairs(set) do count = count + 1 end
  return count
end

local function note(pace, run_id, report)
  pace.reported_at = now()
  if report.extra_cost ~= 0 then
    pace.free_at = math.max(pace.free_at, now() - BURST) + report.extra_cost
    pace.invited_until = pace.invited_until + report.extra_cost
  end
  if report.outcome == 'answered' then
    pace.failed_runs = {}
    if pace.is_shut then
      pace.is_shut = nil
      pace.opens_at = math.max(pace.opens_at, now())
    end
  elseif report.outcome == 'failed' and not pace.is_shut then
    pace.failed_runs[run_id] = true
    if count_keys(pace.failed_runs) >= FAILURES_TO_SHUT then shut(pace) end
  end
  if report.retry_after and report.retry_after > 0 then
    pace.opens_at = math.max(pace.opens_at, now() + report.retry_after)
  end
end

local function is_idle(pace)
  if next_turn(pace) > now() - BURST then return false end
  return state_of(pace) == 'open' or now() > pace.reported_at + FORGET_AFTER
end

