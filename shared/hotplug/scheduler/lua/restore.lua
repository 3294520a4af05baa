-- ARGV: the job, the seconds of a lease, and the worker that is running it, if any. Returns whether anything was amiss.
local new, worker = cmsgpack.unpack(ARGV[1]), ARGV[3]
local job = load(new.run_id)

-- Gives the job another weight or gate. One that is in line at its gate keeps its position.
local function change_terms()
  local same_gate = (job.gate and job.gate.places) == (new.gate and new.gate.places)
  if job.priority == URGENT or new.priority == URGENT or (same_gate and job.weight == new.weight) then return end
  if job.gate then give_back_place(job, job.gate.name, job.run_id) end
  job.flow, job.weight, job.gate = new.flow, new.weight, new.gate
  local is_in_line = job.state == 'blocked' and job.positions
  if job.state == 'leased' then take_job_place(job) end
  save(job)
  if is_in_line and job.gate then
    fill_places(job.gate.name)
    job = load(job.run_id)
  elseif is_in_line or job.state == 'ready' then
    displace(job)
    admit(job)
  end
end

if job then
  change_terms()
  return not worker and job.state ~= 'leased' and bring_forward(job, new) and 1 or 0
end
if worker then
  join_thread(new)
  take_job_place(new)
  lease(new, worker, ARGV[2])
else
  place(new)
end
return 1
