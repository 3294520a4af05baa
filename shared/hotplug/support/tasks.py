"""Groups of background tasks."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import Context
from time import monotonic
from typing import Any, TypeVar

from hotplug.support.retry import Backoff

log = logging.getLogger(__name__)
T = TypeVar("T")

RESTART_BACKOFF = Backoff(0.2, 5)
STABLE_SECONDS = 30.0
"""A loop that has run for this long starts again from the first delay when it next fails."""


class Tasks:
    """Tasks that are closed together. Unlike in a `TaskGroup`, a failure is logged and leaves the others running."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()

    def spawn(
        self, work: Coroutine[Any, Any, T], *, name: str | None = None, context: Context | None = None
    ) -> asyncio.Task[T]:
        task = asyncio.create_task(work, name=name, context=context)
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        return task

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("A background task failed", exc_info=error)

    async def join(self, timeout: float | None = None) -> None:
        """Waits for the tasks that exist now."""
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=timeout)

    async def aclose(self) -> None:
        while running := [task for task in self._tasks if not task.done()]:
            await cancel_and_wait(*running)

    def __len__(self) -> int:
        return len(self._tasks)


class SupervisedTasks(Tasks):
    """A group that also runs long-lived loops, and restarts any that fails."""

    def __init__(self, on_change: Callable[[], object]) -> None:
        """`on_change` is called when a loop fails, and when it has recovered."""
        super().__init__()
        self.failures: dict[str, BaseException] = {}
        """The last error of each loop that has not recovered yet, by the loop's name."""
        self._on_change = on_change

    def supervise(self, name: str, loop: Callable[[], Awaitable[None]]) -> asyncio.Task[None]:
        """Runs `loop` until it returns or the task is cancelled."""
        return self.spawn(self._restart_on_failure(name, loop), name=name)

    async def _restart_on_failure(self, name: str, loop: Callable[[], Awaitable[None]]) -> None:
        """A loop has recovered once it has run for as long as it last had to wait, so readiness does not flap."""
        delay = 0.0
        restarts = 0
        try:
            while True:
                started = monotonic()
                recovery = asyncio.get_running_loop().call_later(delay, self._clear_failure, name)
                try:
                    return await loop()
                except (Exception, asyncio.CancelledError) as error:
                    if is_being_cancelled():
                        raise
                    if monotonic() - started > STABLE_SECONDS:
                        restarts = 0
                    delay = RESTART_BACKOFF.pause(restarts)
                    restarts += 1
                    log.exception("The loop %r failed, and restarts in %.1f s", name, delay)
                    self.failures[name] = error
                    self._on_change()
                finally:
                    recovery.cancel()
                await asyncio.sleep(delay)
        finally:
            self._clear_failure(name)

    def _clear_failure(self, name: str) -> None:
        if self.failures.pop(name, None) is not None:
            self._on_change()


def is_being_cancelled() -> bool:
    """Whether the current task was told to stop. A `CancelledError` may also come from something that it awaited."""
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0


async def cancel_and_wait(*tasks: asyncio.Task[Any]) -> None:
    """Returns once the tasks have ended. nats-py can swallow a cancellation, so it is repeated."""
    while running := [task for task in tasks if task.cancel()]:
        await asyncio.wait(running, timeout=0.1)
