"""Sends turns to a provider that has a rate limit and fails in bursts."""

import asyncio

from hotplug.nats.connection import retry
from tests.chaos.findings import Promise
from tests.chaos.workload import Workload, for_each
from tests.harness.moody_provider import MoodyProvider

PROMISE = Promise.OUTAGES_DELAY_RUNS
LIMIT = 1
"""Requests a second. The callers would send many more, and only the fleet holds them back."""
CALLERS = 6
MAX_BURST = LIMIT + 2 * CALLERS
"""A second's worth, and the calls that were let through earlier but arrive late, as from a runtime that has thawed."""


class Outages(Workload):
    promises = (PROMISE,)

    async def prepare(self):
        self._provider = await self.stage.closing.enter_async_context(MoodyProvider())
        self._ended = []
        return self._provider.sections(rate_limit={"requests": 60 * LIMIT})

    async def accompany(self):
        await asyncio.gather(self._fail_in_bursts(), for_each(self.numbers(), self._converse, CALLERS))

    async def _fail_in_bursts(self):
        for _ in self.numbers():
            await self.rest(self.chance.uniform(4, 12))
            self._provider.is_down = True
            await asyncio.sleep(self.chance.uniform(1, 8))
            self._provider.is_down = False

    async def _converse(self, number):
        """Sends two turns of a thread back to back, and waits for both."""
        thread = f"outage{number}"
        async with self.in_time(PROMISE, thread):
            run_ids = [f"{thread}-a", f"{thread}-b"]
            runs = [await self.invoke("agent:batch", each, run_id=each, thread_id=thread) for each in run_ids]
            for run in runs:
                self._ended.append(await retry(run.wait))

    async def check(self):
        refused = {call.text for call in self._provider.calls if call.status != 200}
        for info in self._ended:
            faults = [] if info.output == info.run_id else [f"it is {info.status}, with {info.error or info.output}"]
            self.findings.check(
                PROMISE, "runs that met an outage", info.run_id, faults, exercised=info.run_id in refused
            )
        self._check_rate()
        self._check_order()

    def _check_rate(self):
        """Each call adds one to a bucket, which leaks at the rate of the limit."""
        level, last_time = 0, 0
        for call in self._provider.calls:
            level = max(0, level - (call.time - last_time) * LIMIT) + 1
            last_time = call.time
            fault = f"the fleet was {level:.0f} calls ahead of its rate limit"
            self.findings.expect(PROMISE, "calls under a rate limit", call.text, level <= MAX_BURST, fault)

    def _check_order(self):
        answered = set()
        for call in self._provider.calls:
            thread, _, turn = call.text.rpartition("-")
            if turn == "b":
                is_in_order, fault = f"{thread}-a" in answered, "it overtook a turn that was waiting"
                self.findings.expect(Promise.THREADS_STAY_WHOLE, "turns behind a gate", call.text, is_in_order, fault)
            if call.status == 200:
                answered.add(call.text)
