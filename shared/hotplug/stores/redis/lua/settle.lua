-- KEYS: a tenant's balances. ARGV: the hold's field, its reservations, what was used of each.
if redis.call('HDEL', KEYS[1], ARGV[1]) == 0 then return 0 end

local used = cmsgpack.unpack(ARGV[3])
for i, reservation in ipairs(cmsgpack.unpack(ARGV[2])) do
  local account, held_period, _, amount = unpack(reservation)
  local period, total, held, last_held = unpack(cmsgpack.unpack(redis.call('HGET', KEYS[1], account)))
  if period == held_period then
    redis.call('HSET', KEYS[1], account, cmsgpack.pack({period, total - amount + used[i], held - amount, last_held}))
  end
end
return 1
