"""A model call: its step, its tries and fallbacks, its budget and its answer."""
