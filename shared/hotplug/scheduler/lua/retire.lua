-- ARGV: the worker. Returns how many of its jobs were freed; call it again until that is none.
return free_jobs(ARGV[1], 500)
