-- ARGV: the run's id, the worker.
local job = load(ARGV[1])
return job and job.worker == ARGV[2] and 1 or 0
