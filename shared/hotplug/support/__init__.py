"""Small helpers that know nothing of agents: tasks, retries and the garbage collector."""
