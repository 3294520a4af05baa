"""Keeps `sys.exit` in a task that a run starts from ending the program.

asyncio lets a task's `SystemExit` out of the event loop, whoever awaits the task. A fleet's worker owns its loop, and
starts it again. In process the loop is the user's, so such a task has to raise something else.
"""

import asyncio
from collections.abc import Coroutine
from typing import Any

from hotplug.events.observers import CURRENT_RUN


def contain_exits() -> None:
    """Applies to the running loop from now on, unless that has a task factory already."""
    loop = asyncio.get_running_loop()
    if loop.get_task_factory() is None:
        loop.set_task_factory(_create_task)


def _create_task(loop: asyncio.AbstractEventLoop, work: Any, /, **options: Any) -> asyncio.Task[Any]:
    if CURRENT_RUN.get() is None or not isinstance(work, Coroutine):
        return asyncio.Task(work, loop=loop, **options)
    task = asyncio.Task(_without_exit(work), loop=loop, **options)
    task.add_done_callback(lambda _: work.close())  # A task that is cancelled before it starts never awaits it.
    return task


async def _without_exit(work: Coroutine[Any, Any, Any]) -> Any:
    try:
        return await work
    except SystemExit as error:
        raise RuntimeError(f"A task called sys.exit({error.code!r}).") from error
