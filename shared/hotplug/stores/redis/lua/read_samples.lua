-- KEYS: a shard's stream of samples. ARGV: the id of the last one that was folded, and how many to read.
-- Drops the samples before that one, and returns those after it.
redis.call('XTRIM', KEYS[1], 'MINID', ARGV[1])
return redis.call('XRANGE', KEYS[1], '(' .. ARGV[1], '+', 'COUNT', ARGV[2])
