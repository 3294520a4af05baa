"""Validating entries, what a change does to them, and building the instances that they describe."""
