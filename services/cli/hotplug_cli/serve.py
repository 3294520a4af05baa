"""`hotplug serve` for the registry and the gateway, which run no user code and so are one process each."""

import os
import sys

from hotplug.service.service import Service
from hotplug_cli.loading import load
from hotplug_cli.output import Output
from hotplug_cli.process_setup import prepare_to_serve


async def serve(output: Output, name: str, host: str, port: int) -> None:
    settings = prepare_to_serve(name)
    if name == "gateway":
        await load("hotplug_gateway.main:serve")(settings, host, port)
    else:
        await Service(name, settings).run(load(f"hotplug_{name}.main:lifespan"))
    sys.stdout.flush()
    os._exit(0)  # A thread that is still at work would keep the process alive.
