"""Reading a manifest: its file, its sections, and where in them each problem is."""
