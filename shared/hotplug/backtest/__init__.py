"""Runs past runs again on a revision that is not live, with no effects, and compares the two."""
