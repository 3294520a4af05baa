"""Beside the storm's own runs, sends turns to a provider that has a rate limit and fails in bursts."""

import asyncio
import random
from functools import partial

from hotplug.nats.connection import retry
from tests.harness.moody_provider import MoodyProvider

LIMIT = 20
"""Requests a second."""
CALLERS = 12


class Outages:
    def __init__(self, fleet, seed):
        self._fleet = fleet
        self._chance = random.Random(f"outages-{seed}")
        self._provider = MoodyProvider(LIMIT)
        self._calm = asyncio.Event()
        self._ended = {}
        self._bursts = 0

    async def __aenter__(self):
        await self._provider.__aenter__()
        await self._fleet.apply(self._provider.sections(rate_limit={"requests": 60 * LIMIT}))
        self._work = asyncio.gather(self._fail_in_bursts(), *map(self._caller, range(CALLERS)))
        return self

    async def __aexit__(self, kind, *exc_info):
        self._calm.set()
        try:
            if kind:
                self._work.cancel()
            else:
                await asyncio.wait_for(self._work, 180)
        finally:
            await self._provider.__aexit__()

    async def _fail_in_bursts(self):
        while not self._calm.is_set():
            await asyncio.sleep(self._chance.uniform(2, 8))
            self._bursts += 1
            self._provider.is_down = True
            await asyncio.sleep(self._chance.uniform(1, 8))
            self._provider.is_down = False

    async def _caller(self, caller):
        """Sends two turns of a thread back to back, and waits for both."""
        while not self._calm.is_set():
            thread, runs = f"outage-{caller}-{len(self._ended)}", []
            for run_id in (f"{thread}-a", f"{thread}-b"):
                invoke = partial(self._fleet.client.invoke, "batch", run_id, run_id=run_id, thread_id=thread)
                runs.append(await retry(invoke))
            for run in runs:
                self._ended[run.run_id] = await retry(run.wait)
            await asyncio.sleep(1)

    def broken_promises(self):
        broken = [
            f"Outages delay runs: {run_id} is {info.status}, with {info.error or info.output}"
            for run_id, info in self._ended.items()
            if info.output != run_id
        ]
        answered = set()
        for call in self._provider.calls:
            thread, _, turn = call.text.rpartition("-")
            if turn == "b" and f"{thread}-a" not in answered:
                broken.append(f"Threads stay whole: {call.text} overtook a turn that was waiting")
            if call.status == 200:
                answered.add(call.text)
        return broken

    def summary(self):
        statuses = dict(self._provider.statuses)
        return f"{len(self._ended):,} runs through {self._bursts} outages; the provider answered {statuses}"
