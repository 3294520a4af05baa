"""How a run waits: for a time, for a signal, or for whatever else a branch needs."""
