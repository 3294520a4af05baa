-- ARGV: the worker, the limit, the limit for urgent jobs, the seconds of a lease.
-- Returns the time, whether more are ready, the next due time or '', and each claim's run id and `abandoned`.
local worker, limit, urgent_limit = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])
if not is_open() then return {as_text(now()), 0, '', {}} end

for _, run_id in ipairs(redis.call('ZRANGEBYSCORE', DUE, '-inf', now(), 'LIMIT', 0, 500)) do
  local job = load(run_id)
  displace(job)
  place(job)
end

local claimed = {}
local function claim_between(min, max, count)
  local found = redis.call('ZRANGEBYSCORE', READY, min, max, 'WITHSCORES', 'LIMIT', 0, count)
  for i = 1, #found, 2 do
    local job, virtual_time = load(found[i]), tonumber(found[i + 1])
    if virtual_time > clock(job.priority) then
      redis.call('HSET', STATE, 'clock ' .. job.priority, virtual_time)
      redis.call('ZREMRANGEBYSCORE', FLOWS, job.priority * PRIORITY_SPAN, virtual_time)
    end
    displace(job)
    lease(job, worker, ARGV[4])
    table.insert(claimed, {job.run_id, job.abandoned and 1 or 0})
  end
end
claim_between(0, PRIORITY_SPAN - 1, urgent_limit)
claim_between(PRIORITY_SPAN, '+inf', limit)

local _, next_due = lowest(DUE)
return {as_text(now()), any_ready() and 1 or 0, next_due and as_text(next_due) or '', claimed}
