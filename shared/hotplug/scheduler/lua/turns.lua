-- ARGV: the thread, the limit.
local run_ids = {}
for i, turn in ipairs(starting_with(TURNS, ARGV[1], ARGV[2])) do
  run_ids[i] = last_word(turn)
end
return run_ids
