"""Listeners: readers of events in the process that makes them."""
