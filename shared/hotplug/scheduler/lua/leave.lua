-- ARGV: the run's id, the call's id, the gate's name, the report. Returns whether anyone is in the gate's line.
local job, call_id, name = load(ARGV[1]), ARGV[2], ARGV[3]
if job and job.places then
  give_back_place(job, name, call_id)
  save(job)
end

local pace = load_pace(name)
note(pace, ARGV[1], cmsgpack.unpack(ARGV[4]))
save_pace(name, pace)
return first_in(name) and 1 or 0
