"""Copies data from one store to another, and tells whether two stores hold the same."""
