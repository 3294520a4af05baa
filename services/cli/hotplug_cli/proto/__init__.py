"""Generates `proto/` from the models: `python -m hotplug_cli.proto DIR`."""
