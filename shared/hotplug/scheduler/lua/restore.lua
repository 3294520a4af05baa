-- ARGV: the job, the seconds of a lease, and the worker that is running it, if any. Returns whether anything was amiss.
local new, worker = cmsgpack.unpack(ARGV[1]), ARGV[3]
local job = load(new.run_id)

if job then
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
