-- KEYS: the log. ARGV: the score to read after, how many events are wanted. Returns whole batches, up to about 256 KB.
local function item(index)
  local found = redis.call('LINDEX', KEYS[1], index)
  local space = string.find(found, ' ', 1, true)
  return tonumber(string.sub(found, 1, space - 1)), string.sub(found, space + 1)
end

local length = redis.call('LLEN', KEYS[1])
local low, high = 0, length
while low < high do
  local middle = math.floor((low + high) / 2)
  if item(middle) > tonumber(ARGV[1]) then high = middle else low = middle + 1 end
end

local batches, size, enough = {}, 0, nil
for index = low, length - 1 do
  local score, batch = item(index)
  batches[#batches + 1], size, enough = batch, size + #batch, enough or score + ARGV[2] - 1
  if size > 262144 or score >= enough then break end
end
return batches
