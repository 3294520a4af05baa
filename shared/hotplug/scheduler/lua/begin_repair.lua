-- ARGV: the worker, the seconds between routine repairs, the seconds of a lease. Returns a `Repair`, or ''.
local worker = ARGV[1]
local repairer, repaired_at, checked_server = unpack(redis.call('HMGET', STATE, 'repairer', 'repaired_at', 'server'))
if repairer and repairer ~= worker and (tonumber(redis.call('ZSCORE', WORKERS, repairer)) or 0) > now() then
  return ''
end

-- A server's id changes whenever it starts. A rebuild notes none, so that a full repair follows it.
local server = server_info('server', 'run_id')
local repair = 'routine'
if not is_open() then
  repair, server = 'rebuild', 'none'
elseif checked_server ~= server then
  repair = 'full'
elseif now() < repaired_at + ARGV[2] then
  return ''
end
redis.call('ZADD', WORKERS, 'NX', now() + ARGV[3], worker)
redis.call('HSET', STATE, 'repairer', worker, 'repairing', server)
return repair
