-- ARGV: the run's id, the worker, the worker that gets the lease, the seconds of a lease.
local job = load(ARGV[1])
if job and job.worker == ARGV[2] then
  displace(job)
  lease(job, ARGV[3], ARGV[4])
end
