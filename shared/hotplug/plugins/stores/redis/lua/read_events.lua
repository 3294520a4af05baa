-- KEYS: the log. ARGV: the score to read after, how many events are wanted. Returns whole batches, up to about 256 KB.
local batches, size, after, enough = {}, 0, ARGV[1], nil
repeat
  local found = redis.call('ZRANGEBYSCORE', KEYS[1], '(' .. after, '+inf', 'WITHSCORES', 'LIMIT', 0, 1)
  if #found == 0 then break end
  batches[#batches + 1], size, after = found[1], size + #found[1], found[2]
  enough = enough or tonumber(after) + ARGV[2] - 1
until size > 262144 or tonumber(after) >= enough
return batches
