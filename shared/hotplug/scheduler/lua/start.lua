-- ARGV: the job, the worker, the seconds of a lease. Returns the lease's number, or 0.
local new, worker = cmsgpack.unpack(ARGV[1]), ARGV[2]
if not is_open() then return 0 end

local job = load(new.run_id)
if job and job.state == 'leased' then
  if job.worker ~= worker then return 0 end
  if new.priority == URGENT then
    job.priority = URGENT
    save(job)
  end
  return job.lease
end

if new.priority ~= URGENT then
  local _, first_ready = lowest(READY)
  local others_first = first_ready and first_ready < (new.priority + 1) * PRIORITY_SPAN
  if job or others_first or not has_place_for(new) or (new.thread and first_turn(new.thread)) then return 0 end
elseif job then
  displace(job)
  replace(job, new)
end
join_thread(new)
take_job_place(new)
return lease(new, worker, ARGV[3])
