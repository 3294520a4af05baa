-- KEYS: lists of runs. ARGV: ZRANGEBYLEX or ZREVRANGEBYLEX, its two bounds, how many to read of each list.
-- They are read at once, so that a run which moves from one to another is found exactly once.
local cursors = {}
for _, list in ipairs(KEYS) do
  for _, cursor in ipairs(redis.call(ARGV[1], list, ARGV[2], ARGV[3], 'LIMIT', 0, ARGV[4])) do
    cursors[#cursors + 1] = cursor
  end
end
return cursors
