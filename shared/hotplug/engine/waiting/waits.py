"""What the branches of a run wait for, and when they stop waiting in place so that the run can be parked.

A branch that sleeps, or waits for a signal, stays where it is for as long as another branch has work in progress.
So a short sleep beside a long tool ends on time. Once nothing else is going on, all such branches are suspended.
"""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from math import inf
from time import monotonic

from hotplug.types.gates import GateWait
from hotplug.types.runs import Waiting

HANDOFF_TURNS = 32
"""Turns of the event loop that a result gets to pass through `gather` and its like to the branch that awaits it.

asyncio cannot say whether a task is about to wake. Each such layer takes two or three turns, whatever the load.
"""
FIRST_LOOK_SECONDS = 0.005
"""How soon after a branch begins to wait, or others have moved on, the run is looked at."""
BUSY_SECONDS = 0.1
"""How often the branches that wait in place are looked at while others work."""


@dataclass(frozen=True, slots=True)
class Wait:
    """What one branch waits for."""

    waiting: Waiting
    signal: str | None = None
    """The name of the signal that ends it."""
    gates: tuple[GateWait, ...] = ()
    """The gates whose invitation ends it."""


class Waits:
    """The waits of one attempt, and its steps in progress. Both are known by the keys of their scopes."""

    def __init__(self, now: Callable[[], datetime]) -> None:
        self.suspended: dict[str, Wait] = {}
        """The waits that a later attempt must see to."""
        self._now = now
        self._in_place: dict[str, tuple[Wait, asyncio.Future[bool]]] = {}
        self._steps: set[str] = set()
        self._step_changes = 0
        self._timeouts: dict[str, asyncio.Timeout] = {}
        self._idle = asyncio.Event()
        self._next_look: asyncio.Handle | None = None
        self._last_look = 0.0

    # Steps in progress

    def step_started(self, key: str) -> None:
        self._steps.add(key)
        self._step_changes += 1

    def step_ended(self, key: str) -> None:
        self._steps.discard(key)
        self._step_changes += 1
        if not self._steps:
            self._idle.set()

    async def until_idle(self) -> None:
        """Returns once no step is in progress, even in a task that its parent no longer waits for."""
        while self._steps:
            self._idle.clear()
            await self._idle.wait()

    # Waiting in place

    async def in_place(self, key: str, wait: Wait) -> bool:
        """True once the wait's time or its signal may have come. False if the branch should be suspended instead."""
        woken: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._in_place[key] = wait, woken
        if self._next_look is None:
            self._look_after(FIRST_LOOK_SECONDS)
        try:
            return await woken
        finally:
            del self._in_place[key]

    def wake_for_signals(self, names: set[str]) -> None:
        self._wake(lambda wait: wait.signal in names)

    def suspend_all(self) -> None:
        for _, woken in self._in_place.values():
            if not woken.done():
                woken.set_result(False)

    @contextmanager
    def counting_only_work(self, key: str, timeout: asyncio.Timeout) -> Iterator[None]:
        """Stops a timeout's clock whenever all that is below `key` waits in place, as parking the run would."""
        if timeout.when() is not None:
            self._timeouts[key] = timeout
        try:
            yield
        finally:
            self._timeouts.pop(key, None)

    def _wake(self, is_over: Callable[[Wait], bool]) -> bool:
        """Returns whether it woke any."""
        over = [woken for wait, woken in self._in_place.values() if is_over(wait) and not woken.done()]
        for woken in over:
            woken.set_result(True)
        return bool(over)

    def _look_after(self, seconds: float) -> None:
        self._last_look = monotonic()
        self._next_look = asyncio.get_running_loop().call_later(seconds, self._look)

    def _look(self) -> None:
        """Wakes the branches whose time has come, and sees whether any work is still in progress."""
        self._next_look = None
        if not self._in_place:
            return
        now = self._now()
        any_due = self._wake(lambda wait: wait.waiting.until is not None and wait.waiting.until <= now)
        working = self._working_steps()
        self._extend_timeouts(working)
        if working:
            self._look_after(BUSY_SECONDS)
        elif any_due:
            self._look_after(FIRST_LOOK_SECONDS)
        else:
            self._suspend_unless_stirring(self._step_changes, HANDOFF_TURNS)

    def _suspend_unless_stirring(self, step_changes: int, turns_left: int) -> None:
        """No work is in progress, but the result of a step may be on its way to a branch that starts the next."""
        if step_changes != self._step_changes:
            self._look_after(FIRST_LOOK_SECONDS)
        elif turns_left:
            loop = asyncio.get_running_loop()
            self._next_look = loop.call_soon(self._suspend_unless_stirring, step_changes, turns_left - 1)
        else:
            self._next_look = None
            self.suspend_all()

    def _working_steps(self) -> set[str]:
        """The steps in progress that wait neither in place nor for something below them."""
        return self._steps - self._in_place.keys() - _above([*self._steps, *self._in_place])

    def _extend_timeouts(self, working: set[str]) -> None:
        if not self._timeouts:
            return
        at_rest = _above(self._in_place) - _above(working)
        for key in at_rest & self._timeouts.keys():
            timeout = self._timeouts[key]
            if (deadline := timeout.when()) is not None and not timeout.expired():
                timeout.reschedule(deadline + monotonic() - self._last_look)

    # The run as a whole

    def combined(self) -> Waiting | None:
        """What the run waits for. Its time is the earliest, and a reason that keeps the thread goes before others."""
        all_waiting = [wait.waiting for wait in self.suspended.values()]
        if not all_waiting:
            return None
        first = min(all_waiting, key=lambda each: each.until.timestamp() if each.until else inf)
        leading = next((each for each in all_waiting if each.keeps_thread), first)
        return leading.replace(until=first.until)

    def gate_waits(self) -> tuple[GateWait, ...]:
        """One for each gate. A wait for a turn goes before one that takes none."""
        waits = [each for wait in self.suspended.values() for each in wait.gates]
        waits.sort(key=lambda each: each.kind != "backoff")
        return tuple({each.gate.name: each for each in waits}.values())

    def awaited_signals(self) -> tuple[str, ...]:
        return tuple(sorted({wait.signal for wait in self.suspended.values() if wait.signal}))


def _above(keys: Iterable[str]) -> set[str]:
    """The keys of all the scopes above these."""
    found: set[str] = set()
    for key in keys:
        while (key := key.rpartition("/")[0]) and key not in found:
            found.add(key)
    return found
