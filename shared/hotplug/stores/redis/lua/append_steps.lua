-- KEYS: steps. ARGV: attempt, position, count, the steps, the unlogged events.
local fenced = fence(KEYS[1], 'fence', ARGV[1])
if fenced then return fenced end
local stored, position = tonumber(redis.call('HGET', KEYS[1], 'count')) or 0, tonumber(ARGV[2])
if position > stored then
  return redis.error_reply('GAP Steps of the run are missing from Redis.')
end
if position == stored then
  redis.call('HSET', KEYS[1], 'unlogged', ARGV[5], 'count', position + ARGV[3], unpack(ARGV[3] == '0' and {} or {ARGV[2], ARGV[4]}))
end
return 1
