-- Goes before every script. Raises the attempt in a hash's field, or returns the error for a writer that is too late.
local function fence(key, field, attempt)
  local latest = tonumber(redis.call('HGET', key, field)) or 0
  if latest > tonumber(attempt) then
    return redis.error_reply('FENCED Attempt ' .. latest .. ' owns the run.')
  end
  if latest < tonumber(attempt) then
    redis.call('HSET', key, field, attempt)
  end
end

