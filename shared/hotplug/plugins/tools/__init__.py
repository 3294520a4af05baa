"""Tools that live outside the process."""
