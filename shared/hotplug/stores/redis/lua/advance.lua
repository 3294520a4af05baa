-- KEYS: the log, its hash. ARGV: the reader's field, a score. A log that was deleted stays deleted.
local is_kept = redis.call('EXISTS', KEYS[1], KEYS[2]) > 0
if is_kept and (tonumber(redis.call('HGET', KEYS[2], ARGV[1])) or 0) < tonumber(ARGV[2]) then
  redis.call('HSET', KEYS[2], ARGV[1], ARGV[2])
end
return 1
