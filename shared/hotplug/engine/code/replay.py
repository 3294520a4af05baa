"""Leads an agent in code through what its earlier attempts did, and notices when it does something else.

A call is named after what it asks for, so branches may make theirs in any order. Each call's start and end leave a
numbered mark. A replay gets its results in the order of those marks, and no new work starts before the last of them.
"""

import asyncio
from collections import defaultdict
from contextlib import suppress
from itertools import count
from math import ceil
from time import monotonic
from typing import NamedTuple

from hotplug.engine.scope import Scope
from hotplug.types.errors import ReplayDiverged
from hotplug.types.steps import Step

GRACE = 3.0
"""A replay may take this many seconds, and twice as long as the original took, to come to a recorded call.

Only a branch that waits outside the context needs any. There is no telling whether it will ever make the call.
"""
TICK = 0.05
"""That time is counted in waits of this length. However long the event loop stalls, it uses up only one."""


class Mark(NamedTuple):
    """The start or the end of a call, as a `call_order` step holds it."""

    call: str
    ended: bool
    in_branch: bool
    """Made by a task that the agent's function started."""
    seconds: float
    """How long the function had been running, over all attempts."""


class Replay:
    """Holds each call of the function until the recorded order lets it go, and records the order of new calls."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._marks: list[Mark] = []
        while step := scope.tree.journal.find("call_order", scope.key, str(len(self._marks))):
            self._marks.append(Mark(*step.value))
        self._numbers = count(len(self._marks))
        self._earlier = self._marks[-1].seconds if self._marks else 0.0
        self._began = monotonic()
        self._unmade = {mark.call: mark for mark in self._marks if not mark.ended}
        self._ended = {mark.call for mark in self._marks if mark.ended}
        self._turns: defaultdict[str, asyncio.Event] = defaultdict(asyncio.Event)
        self._made = asyncio.Event()
        self._over = asyncio.Event()
        self._held: dict[str, None] = {}
        self._unrecorded: dict[str, bool] = {}
        """Calls that the record lacks, each with whether a branch made it."""

    async def lead(self) -> None:
        """Runs beside the agent until the record is used up. Raises `ReplayDiverged`."""
        for mark in self._marks:
            if mark.ended:
                self._turns[mark.call].set()
            while mark.call in self._unmade:
                await self._await_call(mark)
        self._over.set()

    async def _await_call(self, mark: Mark) -> None:
        if not mark.in_branch and not all(self._unrecorded.values()):
            raise self._diverged(mark)  # The task that would make this call is waiting in another.
        self._made.clear()
        for _ in range(ceil((GRACE + 2 * self._earlier) / TICK)):
            with suppress(TimeoutError):
                async with asyncio.timeout(TICK):
                    await self._made.wait()
            if self._made.is_set():
                return
        if self._held:
            raise self._diverged(mark)

    async def start(self, call: str, *, in_branch: bool) -> None:
        """Returns when it is the call's turn."""
        recorded = self._unmade.pop(call, None)
        if self._marks and not self._over.is_set():
            if not recorded:
                self._unrecorded[call] = in_branch
            self._made.set()
        if self._marks:
            self._held[call] = None
            try:
                turn = self._turns[call] if call in self._ended else self._over
                await turn.wait()
            finally:
                del self._held[call]
        if not recorded:
            self._mark(call, ended=False, in_branch=in_branch)

    def end(self, call: str) -> None:
        if call not in self._ended:
            self._mark(call, ended=True, in_branch=False)

    def finish(self) -> None:
        """The function has returned. Raises `ReplayDiverged` if it left out a recorded call."""
        if self._unmade:
            raise self._diverged(next(iter(self._unmade.values())))

    def _mark(self, call: str, *, ended: bool, in_branch: bool) -> None:
        mark = Mark(call, ended, in_branch, round(self._earlier + monotonic() - self._began, 1))
        self._scope.tree.journal.add_step(Step("call_order", self._scope.key, str(next(self._numbers)), list(mark)))

    def _diverged(self, expected: Mark) -> ReplayDiverged:
        wanted = _spoken(expected.call)
        instead = [_spoken(call) for call in self._unrecorded]
        did = "made no such call"
        if instead:
            did = "made it with other arguments" if wanted in instead else f"called {instead[0]} instead"
        return ReplayDiverged(
            f"{self._scope.component} called {wanted} in an earlier attempt, but on replay it {did}. "
            "Its code must do the same for the same input: put clocks, chance and I/O inside ctx.step()."
        )


def _spoken(call: str) -> str:
    """A call is named `<method>.<name>.<digest>.<count>`."""
    method, _, name = call.rsplit(".", 2)[0].partition(".")
    return f"ctx.{method}({name!r})" if name else f"ctx.{method}()"
