"""A worker's account of its slots, and the timing of its claims."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import copy_context
from math import inf

from hotplug.support.tasks import Tasks
from hotplug.types.status import SLOW_DOWN_AT, STOP_INTAKE_AT

MAX_INPUT_BYTES = 64 * 2**20
"""Of all the runs that a worker has in hand. In memory, a run takes several times the size of its input."""
SMALL_INPUT_BYTES = 64 * 1024
"""The number of slots is limit enough for such runs."""


class Slots:
    """The runs that a worker has in hand. They are limited in number and in bytes, though urgent ones pass both."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._run_ids: set[str] = set()
        self._reserved = 0
        self.used_elsewhere = 0
        """By the other workers of the same replica."""
        self._usable = count
        self._large_inputs: dict[str, int] = {}

    @property
    def free(self) -> int:
        free = self._usable - len(self._run_ids) - self.used_elsewhere
        if sizes := self._large_inputs.values():  # A claim does not tell sizes, so the next runs may be as large.
            free = min(free, (MAX_INPUT_BYTES - sum(sizes)) // max(sizes))
        return max(0, free - self._reserved)

    def make_room(self, run_id: str, input_bytes: int) -> bool:
        """Counts the input of a run that has a slot. False if it does not fit beside the others."""
        if input_bytes > SMALL_INPUT_BYTES and run_id not in self._large_inputs:
            if self._large_inputs and sum(self._large_inputs.values()) + input_bytes > MAX_INPUT_BYTES:
                return False
            self._large_inputs[run_id] = input_bytes
        return True

    def limit_by_memory(self, memory_used: float) -> None:
        """Between the two watermarks, the slots that may be used fall from all to one."""
        pressure = (memory_used - SLOW_DOWN_AT) / (STOP_INTAKE_AT - SLOW_DOWN_AT)
        self._usable = round(self._count ** (1 - min(pressure, 1))) if pressure > 0 else self._count

    def __contains__(self, run_id: str) -> bool:
        return run_id in self._run_ids

    def run_ids(self) -> set[str]:
        return set(self._run_ids)

    def take(self, run_id: str) -> None:
        self._run_ids.add(run_id)

    def give_back(self, run_id: str) -> None:
        self._run_ids.remove(run_id)
        self._large_inputs.pop(run_id, None)

    @contextmanager
    def reserve(self, limit: int) -> Iterator[int]:
        """Keeps up to `limit` free slots for a claim that is on its way, and says how many."""
        count = min(self.free, limit)
        self._reserved += count
        try:
            yield count
        finally:
            self._reserved -= count


class Claimer:
    """Calls `claim` when asked to, one call at a time, and again after the seconds that it returns.

    It has no task while there is nothing to do.
    """

    def __init__(self, claim: Callable[[], Awaitable[float]], tasks: Tasks) -> None:
        self._claim = claim
        self._tasks = tasks
        self._context = copy_context()
        """A request may come from inside a run, whose context variables must not reach the runs that are claimed."""
        self._task: asyncio.Task[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._requested = False
        self._stopped = False

    def request(self) -> None:
        self._requested = True
        if not self._stopped and (self._task is None or self._task.done()):
            self._task = self._tasks.spawn(self._claim_while_requested(), context=self._context.copy())

    def stop(self) -> None:
        self._stopped = True
        self._cancel_timer()

    async def _claim_while_requested(self) -> None:
        self._cancel_timer()
        seconds = 0.0
        while self._requested or seconds <= 0:
            self._requested = False
            seconds = await self._claim()
            await asyncio.sleep(0)  # A scheduler in memory never waits, and the runs that were claimed must get on.
        if seconds < inf:
            self._timer = asyncio.get_running_loop().call_later(max(seconds, 0.002), self.request)

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
