"""`hotplug serve`."""

import gc
import os
import resource
import sys
from contextlib import suppress

from hotplug.service import logs
from hotplug.service.service import Service
from hotplug.types.settings import Settings
from hotplug_cli.loading import load
from hotplug_cli.output import Output


async def serve(output: Output, name: str, host: str, port: int) -> None:
    settings = Settings.load()
    logs.configure(settings, name)
    _allow_many_connections()
    if name == "gateway":
        serving = load("hotplug_gateway.main:serve")(settings, host, port)
    else:
        serving = Service(name, settings).run(load(f"hotplug_{name}.main:lifespan"))
    gc.set_threshold(20_000, 10, 10)
    await serving
    sys.stdout.flush()
    os._exit(0)  # A sync tool that outlived the grace period would keep the process alive.


def _allow_many_connections() -> None:
    """Each model call and each stream holds a file descriptor, and many systems start a process with 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, hard, 10_240), hard))
