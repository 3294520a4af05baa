"""Hotplug's own HTTP API."""
