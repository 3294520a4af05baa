"""Extension points, the Protocol of each, and how instances are built, held and closed."""
