-- KEYS: turns, the thread's hash. ARGV: a run id, its attempt and its turn, for each turn. With no turn it only fences.
local function put(run_id, turn)
  local own_name = '\4' .. run_id .. '\4'
  local first = redis.call('LINDEX', KEYS[1], 0)
  if not first then
    redis.call('RPUSH', KEYS[1], own_name .. turn)
  elseif string.sub(first, 1, #own_name) == own_name then
    redis.call('LSET', KEYS[1], 0, own_name .. turn)
  else
    local place = redis.call('HGET', KEYS[2], 'place:' .. run_id)
    if place then
      redis.call('LSET', KEYS[1], place, turn)
    else
      redis.call('HSET', KEYS[2], 'place:' .. run_id, redis.call('RPUSH', KEYS[1], turn) - 1)
    end
  end
end

for at = 1, #ARGV, 3 do
  local run_id, attempt, turn = ARGV[at], ARGV[at + 1], ARGV[at + 2]
  local fenced = fence(KEYS[2], 'fence:' .. run_id, attempt)
  if fenced then return fenced end
  if turn then put(run_id, turn) end
end
return 1
