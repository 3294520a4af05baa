-- KEYS: a day's usage. ARGV: a key, and the key that gets its counts.
local counts = take_usage(KEYS[1], ARGV[1])
if counts then add_usage(KEYS[1], ARGV[2], counts) end
return 1
