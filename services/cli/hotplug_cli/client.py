"""Which fleet a command talks to."""

import os

from hotplug import Client
from hotplug_cli.home import nearest_fleet


def connect() -> Client:
    """To `HOTPLUG_NATS_URL`, or else to this folder's `hotplug dev`, or else to the usual port."""
    return Client(None if os.environ.get("HOTPLUG_NATS_URL") else nearest_fleet())
