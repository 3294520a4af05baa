-- ARGV: the run's id, the worker, the seconds.
local job = load(ARGV[1])
if job and job.worker == ARGV[2] then
  displace(job)
  park(job.woken and replace(job, job.woken) or job, now() + ARGV[3])
end
return 1
