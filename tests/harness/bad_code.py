"""Tools that misbehave, and code that does so as it loads."""

import os
import signal

from tests.harness.processes import eventually
from tests.harness.workshop import SECTIONS, TOOLS

CRASHES = "import ctypes\nprint('Loading the driver', flush=True)\nctypes.string_at(0)\n"
HANGS = "import time\ntime.sleep(3600)\n"
HOLDS_THE_GIL = "import re\nre.match('(a+)+$', 'a' * 99 + '!')\n"

MISBEHAVING = """
import ctypes, sys, threading

async def swallow():
    while True:
        try:
            await asyncio.sleep(3600)
        except asyncio.CancelledError:
            pass

def hang():
    threading.Event().wait()

async def leave():
    async def exit_now():
        sys.exit(3)
    await asyncio.create_task(exit_now())

async def spin():
    while True:
        pass

def segfault(ctx: Context):
    note(ctx, "segfault")
    time.sleep(0.1)
    ctypes.string_at(0)
"""
OPTIONS = {
    "swallow": {"timeout": 0.3},
    "hang": {"timeout": 0.3},
    "leave": {},
    "spin": {},
    "segfault": {"idempotent": True},
}


async def install(shop, version="v1", *, on_load="", **options):
    """The workshop, with the tools above too. `on_load` is code that runs as they are imported."""
    shop.fleet.write("tools.py", TOOLS.format(version=version, folder=str(shop.fleet.folder)) + MISBEHAVING + on_load)
    tools = SECTIONS["tools"] | {
        name: {"type": "python", "target": f"tools.py:{name}", **stated} for name, stated in OPTIONS.items()
    }
    agents = SECTIONS["agents"] | {"worker": {"tools": list(tools), "agents": ["child"]}}
    return await shop.fleet.apply(SECTIONS | {"tools": tools, "agents": agents}, **options)


async def only_worker(fleet, *, other_than=None):
    """The status of a fleet's one runtime worker, once any others have gone."""

    async def found():
        workers = await fleet.workers()
        if len(workers) == 1 == len(fleet.runtimes[0].workers) and workers[0].revisions:
            return workers[0].id != (other_than and other_than.id) and workers[0]
        return None

    return await eventually(found, "one worker to be left")


def kill_worker_of(shop, run):
    os.kill(shop.effects(run)[-1]["worker"], signal.SIGKILL)
