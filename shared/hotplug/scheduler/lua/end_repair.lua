-- ARGV: the worker, and 1 if the repair was completed. After a flush in mid-repair there is no repairer.
if redis.call('HGET', STATE, 'repairer') ~= ARGV[1] then return 0 end
if ARGV[2] == '1' then
  redis.call('HSET', STATE, 'open', 1, 'repaired_at', now(), 'server', redis.call('HGET', STATE, 'repairing'))
end
return redis.call('HDEL', STATE, 'repairer', 'repairing')
