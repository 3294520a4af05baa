-- KEYS: the log, its hash. ARGV: attempt; then, to append: the score that the batch follows ('' for any), its own, the batch.
-- Returns the score at which the log ended before.
local fenced = fence(KEYS[2], 'fence', ARGV[1])
if fenced then return fenced end
local last = redis.call('HGET', KEYS[2], 'end') or '0'
if ARGV[3] and tonumber(ARGV[3]) > tonumber(last) then
  if ARGV[2] ~= '' and tonumber(ARGV[2]) ~= tonumber(last) then
    return redis.error_reply('GAP Events of the run are missing from Redis.')
  end
  redis.call('RPUSH', KEYS[1], ARGV[3] .. ' ' .. ARGV[4])
  redis.call('HSET', KEYS[2], 'end', ARGV[3])
end
return last
