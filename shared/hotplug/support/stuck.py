"""Users' code that goes on after it was cancelled. Its caller stops waiting, and its worker is replaced."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from time import monotonic
from typing import Any, TypeVar

T = TypeVar("T")

MAX_TASK_SECONDS = 5
MAX_THREAD_SECONDS = 300
"""A thread cannot be cancelled, so one that is merely slow is left behind whenever its run is cancelled."""
MAX_THREADS = 32
MAX_LONG_CALLS = 1000
"""So many long sync calls at once are taken to hang. By their timeouts, others would have found no thread."""
LONG_CALL_SECONDS = 10

_tasks: dict[asyncio.Task[Any], float] = {}
_threads: dict[Future[Any], float] = {}
"""Both hold what was left behind and is still running, with the time at which it was left."""
_calls: dict[Future[Any], float] = {}
"""Every sync call that has not returned, with the time at which it was made."""


def abandonable(work: Callable[[], Awaitable[T]], patience: float) -> asyncio.Future[T]:
    """Awaiting this is like awaiting `work()`, except that it ends at most `patience` seconds after it is cancelled."""
    return _Abandonable(work, patience)


class _Abandonable(asyncio.Future[Any]):
    """Has the outcome of a task. It passes a cancellation on to the task, and later gives up on it."""

    def __init__(self, work: Callable[[], Awaitable[Any]], patience: float) -> None:
        super().__init__()
        self._patience = patience
        self._exit: SystemExit | None = None
        self._task = self.get_loop().create_task(self._run(work))
        self._task.add_done_callback(self._finish)

    async def _run(self, work: Callable[[], Awaitable[Any]]) -> Any:
        try:
            return await work()
        except SystemExit as error:  # Out of a task, it would stop the event loop.
            self._exit = error

    def cancel(self, msg: Any | None = None) -> bool:
        if self.done() or not self._task.cancel(msg):
            return False
        timer = self.get_loop().call_later(self._patience, self._abandon)
        self._task.add_done_callback(lambda _: timer.cancel())
        return True

    def _abandon(self) -> None:
        if not self._task.done() and super().cancel():
            _tasks[self._task] = monotonic()

    def _finish(self, task: asyncio.Task[Any]) -> None:
        error = None if task.cancelled() else task.exception() or self._exit
        if self.done():
            del _tasks[task]
        elif task.cancelled():
            super().cancel()
        elif error:
            self.set_exception(error)
        else:
            self.set_result(task.result())


def watch_thread(call: Future[Any]) -> None:
    """Notes a call that has been given to a thread."""
    _calls[call] = monotonic()
    call.add_done_callback(_calls.pop)


def abandon_thread(call: Future[Any]) -> None:
    """Notes a call in a thread that nobody waits for any more."""
    _threads[call] = monotonic()
    call.add_done_callback(_threads.pop)


def stuck_work() -> str | None:
    """What hangs or has been left behind, if that is reason enough to replace the process."""
    now = monotonic()
    threads = list(_threads.values())
    if _tasks and now - min(_tasks.values()) > MAX_TASK_SECONDS:
        return "A task goes on although it was cancelled."
    if len(threads) >= MAX_THREADS:
        return f"{len(threads)} sync calls go on although they timed out or were cancelled."
    if threads and now - min(threads) > MAX_THREAD_SECONDS:
        return f"A sync call has not returned {MAX_THREAD_SECONDS} s after it timed out or was cancelled."
    long_calls = sum(now - made > LONG_CALL_SECONDS for made in list(_calls.values()))
    if long_calls >= MAX_LONG_CALLS:
        return f"{long_calls:,} sync calls have not returned after {LONG_CALL_SECONDS} s."
    return None
