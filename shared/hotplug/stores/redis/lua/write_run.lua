-- Writes parts of a run, all or none. ARGV holds, for each part: its name, how many arguments it has, and those.
-- The parts take their keys from KEYS in order. Returns what the last part returns.
--
-- A part checks that it may write. It returns an error, or else nil and a function that writes.
local parts = {}

-- Arguments: attempt, position, count, the steps, 1 if executions are among them; and the events that the log may
-- lack, unless this call logs them.
function parts.steps(next_key, attempt, position, count, steps, has_executions, unlogged)
  local key = next_key()
  local refusal = fence(key, 'fence', attempt)
  local stored, was_unlogged, executions_from = unpack(redis.call('HMGET', key, 'count', 'unlogged', 'calls'))
  stored = tonumber(stored) or 0
  if not refusal and tonumber(position) > stored then
    refusal = redis.error_reply('GAP Steps of the run are missing from Redis.')
  end
  return refusal, function()
    if tonumber(position) < stored then return end
    if has_executions == '1' then
      redis.call('HSET', key, position, steps, 'count', position + count, 'calls', executions_from or position)
    elseif count ~= '0' then
      redis.call('HSET', key, position, steps, 'count', position + count)
    end
    if unlogged then
      redis.call('HSET', key, 'unlogged', unlogged)
    elseif was_unlogged then
      redis.call('HDEL', key, 'unlogged')
    end
  end
end

-- Arguments: attempt; then, to append: the score that the batch follows ('' for any), its own, the batch.
-- Returns the score at which the log ended before.
function parts.events(next_key, attempt, follows, score, batch)
  local log = next_key()
  local hash = next_key()
  local refusal = fence(hash, 'fence', attempt)
  local last = string.match(redis.call('LINDEX', log, -1) or '0', '^%d+')
  local is_new = batch and tonumber(score) > tonumber(last)
  if not refusal and is_new and follows ~= '' and tonumber(follows) ~= tonumber(last) then
    refusal = redis.error_reply('GAP Events of the run are missing from Redis.')
  end
  return refusal, function()
    if is_new then
      redis.call('RPUSH', log, score .. ' ' .. batch)
    elseif last == '0' then
      redis.call('HSET', hash, 'fence', attempt) -- An open log takes readers' cursors, even while it is empty.
    end
    return last
  end
end

-- Arguments: attempt; then, to store one: its field and its value.
function parts.execution(next_key, attempt, field, value)
  local key = next_key()
  return fence(key, 'fence', attempt), function()
    if field then redis.call('HSET', key, field, value) end
  end
end

local keys_taken = 0
local function next_key()
  keys_taken = keys_taken + 1
  return KEYS[keys_taken]
end

local writes = {}
local at = 1
while at <= #ARGV do
  local last = at + 1 + ARGV[at + 1]
  local refusal, write = parts[ARGV[at]](next_key, unpack(ARGV, at + 2, last))
  if refusal then return refusal end
  writes[#writes + 1] = write
  at = last + 1
end

local result
for _, write in ipairs(writes) do
  result = write()
end
return result
