-- KEYS: a tenant's balances. ARGV: the hold's field, its reservations, the time. Returns whether they are held.
if redis.call('HEXISTS', KEYS[1], ARGV[1]) == 1 then return 1 end

local fields = {ARGV[1], ARGV[3]}
for _, reservation in ipairs(cmsgpack.unpack(ARGV[2])) do
  local account, wanted_period, max_total, amount = unpack(reservation)
  local packed = redis.call('HGET', KEYS[1], account)
  local period, total, held = unpack(packed and cmsgpack.unpack(packed) or {})
  if not period or period < wanted_period then
    period, total, held = wanted_period, 0, 0
  end
  if total > max_total then return 0 end
  table.insert(fields, account)
  table.insert(fields, cmsgpack.pack({period, total + amount, held + amount, tonumber(ARGV[3])}))
end
redis.call('HSET', KEYS[1], unpack(fields))
return 1
