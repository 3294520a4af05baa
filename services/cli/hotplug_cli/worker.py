"""The program of a runtime's or a publisher's worker. Only a supervisor starts it."""

import asyncio
import faulthandler
import logging
import os
import socket
import sys
from collections.abc import Coroutine
from typing import Any

import uvloop

from hotplug_cli.loading import load
from hotplug_cli.process_setup import prepare_to_serve

log = logging.getLogger("hotplug.worker")


async def work(name: str, supervisor: socket.socket, last_run_file: int) -> None:
    lifespan = load(f"hotplug_{name}.main:lifespan")
    from hotplug.service.worker_service import WorkerService
    from hotplug.supervisor.channel import Channel
    from hotplug.supervisor.messages import Fatal
    from hotplug.types.errors import HotplugError

    service = None
    try:
        service = WorkerService(name, prepare_to_serve(name), supervisor, last_run_file)
        await service.introduce()
        await service.run(lifespan)
    except HotplugError as error:
        channel = service.supervisor if service else Channel(supervisor, lambda message: asyncio.sleep(0))
        await channel.ask(Fatal(error.code, error.message))


def run_through_exits(main: Coroutine[Any, Any, None]) -> None:
    """`sys.exit()` in any task stops the event loop. Here the loop goes on, and whoever awaits the task gets it."""
    loop = uvloop.new_event_loop()
    task = loop.create_task(main)
    while not task.done():
        try:
            loop.run_until_complete(task)
        except (SystemExit, KeyboardInterrupt) as error:
            log.warning("A task raised %s. The worker goes on.", type(error).__name__)
    task.result()


def main(name: str, supervisor: str, last_run_file: str) -> None:
    faulthandler.enable(all_threads=False)
    for descriptor in (supervisor, last_run_file):
        os.set_inheritable(int(descriptor), False)
    status = 0
    try:
        run_through_exits(work(name, socket.socket(fileno=int(supervisor)), int(last_run_file)))
    except BaseException:
        log.exception("The worker failed")
        status = 1
    os._exit(status)  # A sync tool that is still running would keep the process alive.


if __name__ == "__main__":
    main(*sys.argv[1:])
