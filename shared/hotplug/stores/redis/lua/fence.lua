-- Goes before every script. Raises the attempt in a hash's field, or returns the error for a writer that is too late.
-- A first attempt has nobody to fence, so it leaves no field behind.
local function fence(key, field, attempt)
  local latest = tonumber(redis.call('HGET', key, field)) or 0
  if latest > tonumber(attempt) then
    return redis.error_reply('FENCED Attempt ' .. latest .. ' owns the run.')
  end
  if math.max(latest, 1) < tonumber(attempt) then
    redis.call('HSET', key, field, attempt)
  end
end

