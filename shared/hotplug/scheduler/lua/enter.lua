-- ARGV: the run's id, the worker, the call's id, the gate, and 1 if the call insists. Returns a `Passage`.
local job, worker, call_id, gate = load(ARGV[1]), ARGV[2], ARGV[3], cmsgpack.unpack(ARGV[4])
local insists = ARGV[5] == '1'
if job and job.worker ~= worker then job = nil end

local pace = load_pace(gate.name)
local wait = math.max(0, next_turn(pace) - now())
local invited = job and job.invited and job.invited.name == gate.name

local function may_pass()
  if insists and not pace.is_shut then return true end
  if wait > longest_wait(pace, invited) or not has_room(gate.name, worker, gate.places) then return false end
  if invited then return true end
  if pace.is_shut or not job then return not first_in(gate.name) end
  return overtake(gate.name, job)
end

if job then
  give_back_place(job, gate.name, job.run_id)
  give_back_place(job, gate.name, call_id)
end
local granted = may_pass()
if granted then
  take_turn(pace, gate.cost)
  if invited then -- The estimate may have changed while it waited.
    pace.invited_until = pace.invited_until + gate.cost - job.invited.cost
    job.invited = nil
  end
  save_pace(gate.name, pace)
  if job and gate.places then take_place(job, gate.name, worker, call_id) end
end
if job then save(job) end
return {granted and 1 or 0, as_text(wait), state_of(pace)}
