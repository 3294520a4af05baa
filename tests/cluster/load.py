"""Steady load from a caller, with a record of what was accepted and how it ended."""

import asyncio
from collections import Counter
from itertools import pairwise
from time import monotonic

from hotplug.types.errors import Unavailable
from tests.harness import eventually

MOST = 3000


class Load:
    """Each of its callers takes turns on a thread of its own. A run calls a tool twice, which notes each call."""

    def __init__(self, workshop, callers=8):
        self._workshop, self._callers, self._stopping = workshop, callers, False
        self.accepted, self.refused, self.ended_at = [], 0, []
        self.logs = {}

    async def __aenter__(self):
        self._tasks = [asyncio.create_task(self._call(f"thread-{index}")) for index in range(self._callers)]
        return self

    async def __aexit__(self, kind, *exc_info):
        self._stopping = True
        if kind:
            for task in self._tasks:
                task.cancel()
        else:
            await asyncio.wait_for(asyncio.gather(*self._tasks), 90)

    async def _call(self, thread):
        while not self._stopping and len(self.accepted) < MOST:
            try:
                run = await self._workshop.start("quick", "quick", thread_id=f"{thread}-{len(self.accepted) // 50}")
            except Unavailable:
                self.refused += 1
                continue
            self.accepted.append(run)
            self.logs[run.run_id] = [event async for event in run.events()]
            self.ended_at.append(monotonic())
            await asyncio.sleep(0.05)

    async def more(self, count=30):
        """Returns once that many more runs have ended."""
        goal = len(self.logs) + count
        await eventually(lambda: len(self.logs) >= goal, f"{count} more runs", timeout=90)

    def endings(self):
        return Counter(self.logs[run.run_id][-1].kind for run in self.accepted)

    def repeated_calls(self):
        return sum(
            len(effects := self._workshop.effects(run)) - len({e["key"] for e in effects}) for run in self.accepted
        )

    def cost(self):
        events = [event for log in self.logs.values() for event in log]
        return {
            "accepted": len(self.accepted),
            "refused": self.refused,
            "endings": dict(self.endings()),
            "taken over": sum(log[-1].attempt > 1 for log in self.logs.values()),
            "failed calls": sum(event.kind == "tool.failed" for event in events),
            "repeated calls": self.repeated_calls(),
            "longest pause, s": round(max(later - earlier for earlier, later in pairwise(self.ended_at)), 1),
        }
