-- ARGV: the run's id, the worker, the worker that gets the lease, the seconds of a lease.
-- Returns the new lease's number, or 0.
local job = load(ARGV[1])
if not job or job.worker ~= ARGV[2] then return 0 end

displace(job)
return lease(job, ARGV[3], ARGV[4])
