"""The `hotplug` command."""
