-- ARGV: the run's id, the worker.
local job = load(ARGV[1])
if not job or job.worker ~= ARGV[2] then return 0 end
if not must_wait_for_thread(job) then return 1 end

displace(job)
place(job.woken and replace(job, job.woken) or job)
return 0
