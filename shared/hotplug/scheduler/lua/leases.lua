-- ARGV: the worker. Returns the time, and the worker's members of LEASES.
return {as_text(now()), starting_with(LEASES, ARGV[1], -1)}
