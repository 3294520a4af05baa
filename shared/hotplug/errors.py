"""Every error that Hotplug raises, and those that your own code may: `from hotplug.errors import ToolError`."""

from hotplug.types.errors import *  # noqa: F403
