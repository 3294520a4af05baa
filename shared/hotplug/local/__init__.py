"""A registry and its runtime in one process."""
