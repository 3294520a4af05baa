"""Benchmarks. `python -m tests.bench [NAME…]` runs them; each module's `measure` gives rows of the report."""
