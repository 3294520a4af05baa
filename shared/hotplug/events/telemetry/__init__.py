"""Spans and metrics, made from events. Nothing here is imported until telemetry is switched on."""
