-- Finds the newest cursors that are in a list of every group. It leaps over what a group lacks, so the work follows
-- the shortest group.
-- KEYS: the lists, group after group.
-- ARGV: the upper and the lower bound as ZREVRANGEBYLEX takes them, how many to find, then the size of each group.
-- Returns the cursors, after the one down to which it has looked ('' if that is the end).
local MAX_SEEKS = 4000
local bound, lower, limit = ARGV[1], ARGV[2], tonumber(ARGV[3])

local groups, taken = {}, 0
for at = 4, #ARGV do
  groups[#groups + 1] = {unpack(KEYS, taken + 1, taken + ARGV[at])}
  taken = taken + ARGV[at]
end

-- Lua's own comparison follows the server's locale, and the lists go by bytes.
local function is_after(a, b)
  for at = 1, math.min(#a, #b) do
    if a:byte(at) ~= b:byte(at) then return a:byte(at) > b:byte(at) end
  end
  return #a > #b
end

local function newest_within_bounds(group)
  local newest
  for _, list in ipairs(group) do
    local cursor = redis.call('ZREVRANGEBYLEX', list, bound, lower, 'LIMIT', 0, 1)[1]
    if cursor and (not newest or is_after(cursor, newest)) then newest = cursor end
  end
  return newest
end

local reply, seeks = {''}, 0
while true do
  -- One round asks each group in turn. All that is newer than its last answer is ruled out.
  local first, last
  for _, group in ipairs(groups) do
    local cursor = newest_within_bounds(group)
    if not cursor then return reply end
    first, last, bound = first or cursor, cursor, '[' .. cursor
    seeks = seeks + #group
  end
  if first == last then
    reply[#reply + 1] = first
    bound = '(' .. first
  end
  if #reply > limit or seeks >= MAX_SEEKS then
    reply[1] = first
    return reply
  end
end
