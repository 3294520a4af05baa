"""A run as it is stored: changing its state, reading it, and deleting it."""
