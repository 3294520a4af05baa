"""A fleet, from Python."""
