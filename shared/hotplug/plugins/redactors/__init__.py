"""Redactors, which change events before they are stored."""
