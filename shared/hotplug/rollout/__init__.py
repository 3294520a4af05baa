"""Watches a canary: counts how the runs on each side end, weighs the counts, and takes the next step."""
