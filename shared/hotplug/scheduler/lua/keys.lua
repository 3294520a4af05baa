-- Goes before each of the scheduler's scripts, followed by lines.lua, pace.lua and common.lua.
local JOBS = KEYS[1]        -- hash: each job by its run's id, in MessagePack
local READY = KEYS[2]       -- sorted set: run ids, by priority and then by virtual time
local READY_SINCE = KEYS[3] -- sorted set: the same ids, by when they became ready
local FLOWS = KEYS[4]       -- sorted set: '<priority> <flow>', by the virtual time of the flow's next job
local DUE = KEYS[5]         -- sorted set: the ids of parked runs, by when they are due
local TURNS = KEYS[6]       -- sorted set in the order of its text: '<thread> <number> <run id>'
local LEASES = KEYS[7]      -- sorted set in the order of its text: '<worker> <run id> <the lease's number>'
local WORKERS = KEYS[8]     -- sorted set: workers, by when their leases end
local STATE = KEYS[9]       -- hash: the virtual clocks, the last numbers of turns and leases, and the state of repairs
local LINES = KEYS[10]      -- sorted set in the order of its text: '<line> <priority> <virtual time> <run id>'
local LINE_FLOWS = KEYS[11] -- the same: '<line> <priority> <flow> <virtual time of the flow's next job>'
local PLACES = KEYS[12]     -- the same: '<gate> <worker> <holder>'
local PACES = KEYS[13]      -- hash: the rate and health of each gate that calls pass, in MessagePack

local URGENT = 0
local PRIORITY_SPAN = 2 ^ 40 -- Each priority has a range of virtual time to itself.

-- The value of one field of an INFO section. Some hosted servers hide some.
local function server_info(section, field)
  local text = redis.pcall('INFO', section)
  return type(text) == 'string' and string.match(text, '\n' .. field .. ':(%w+)') or ''
end

-- An ACL that does not allow TIME still allows INFO, which is slower.
local time
local function now()
  if not time then
    local parts = redis.pcall('TIME')
    time = parts.err and server_info('server', 'server_time_usec') / 1e6 or parts[1] + parts[2] / 1e6
  end
  return time
end

-- Redis would cut a number in a reply down to an integer.
local function as_text(number)
  return string.format('%.6f', number)
end

local function is_open()
  return redis.call('HEXISTS', STATE, 'open') == 1
end

local function any_ready()
  return redis.call('ZCARD', READY) > 0
end

-- The lowest member of a sorted set, and its score.
local function lowest(key)
  local found = redis.call('ZRANGE', key, 0, 0, 'WITHSCORES')
  return found[1], tonumber(found[2])
end

-- In a set that is in the order of its text, the bounds of the members that start with these words.
local function range_of(words)
  return '[' .. words .. ' ', '(' .. words .. '!'
end

local function starting_with(key, words, limit)
  local min, max = range_of(words)
  return redis.call('ZRANGEBYLEX', key, min, max, 'LIMIT', 0, limit)
end

local function last_word(member)
  return string.match(member, '%S+$')
end

