"""The built-in component types."""
