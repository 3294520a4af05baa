-- ARGV: the run's id, the lease's number, the worker, and the job that remains, if any.
-- Returns whether any job is ready.
local job, again = load(ARGV[1]), ARGV[4] and cmsgpack.unpack(ARGV[4])

if job and job.lease == tonumber(ARGV[2]) and job.worker == ARGV[3] then
  displace(job)
  vacate(job)
  local keeps_thread = again and not again.due
  local was_woken_on_thread = job.woken and job.woken.thread == job.thread
  if not keeps_thread and not was_woken_on_thread then
    leave_thread(job)
  end
  if job.woken and (not keeps_thread or again.waits or job.woken.priority == URGENT) then
    again = job.woken
  end
  if again then
    again.turn = job.turn
    again.invited = job.invited
    place(again, keeps_thread)
  else
    redis.call('HDEL', JOBS, job.run_id)
  end
end
return any_ready() and 1 or 0
