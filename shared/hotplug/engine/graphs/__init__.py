"""A graph: its executor, and the options of a node."""
