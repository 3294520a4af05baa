"""Runs that start with the steps of an earlier run."""
