"""Agents of other frameworks. Each adapter imports its framework, and is imported only for an entry of its type."""
