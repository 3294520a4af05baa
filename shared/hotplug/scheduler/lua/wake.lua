-- ARGV: the job. Returns 0 if the scheduler is closed.
local new = cmsgpack.unpack(ARGV[1])
if not is_open() then return 0 end

local job = load(new.run_id)
if not job then
  place(new)
elseif job.state ~= 'leased' then
  bring_forward(job, new)
elseif not job.woken or new.priority == URGENT then
  new.due, new.waits = nil, nil
  job.woken = new
  save(job)
end
return 1
