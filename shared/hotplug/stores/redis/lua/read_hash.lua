-- KEYS: a hash. Its fields and values in turn, in the same form on one server and on a cluster.
return redis.call('HGETALL', KEYS[1])
