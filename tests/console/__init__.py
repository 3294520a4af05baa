"""The console in a real browser. As a package, it can stop its browser and its fleet when its tests end."""
