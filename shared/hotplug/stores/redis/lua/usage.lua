-- Goes before every script. `ledger.py` describes a day's sorted set.

-- Removes the member of a key, and returns its counts, if there is one.
local function take_usage(set, key)
  local member = redis.call('ZRANGEBYLEX', set, '[' .. key .. '\n', '(' .. key .. '\v', 'LIMIT', 0, 1)[1]
  if not member then return nil end
  redis.call('ZREM', set, member)
  return cmsgpack.unpack(string.sub(member, #key + 2))
end

-- The counts are a list, or a map by name.
local function add_usage(set, key, counts)
  for i, count in pairs(take_usage(set, key) or {}) do
    counts[i] = (counts[i] or 0) + count
  end
  redis.call('ZADD', set, 0, key .. '\n' .. cmsgpack.pack(counts))
end

