"""What every service runs on: requests, heartbeats, health, logs, telemetry, and following the registry."""
