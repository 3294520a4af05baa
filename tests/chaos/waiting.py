"""Runs that wait, on a fleet with very few slots: for a signal, and for their turn."""

import asyncio
from collections import Counter
from functools import partial
from time import monotonic
from typing import NamedTuple

from hotplug.nats import jetstream
from hotplug.nats.connection import retry
from tests.chaos.findings import Promise
from tests.chaos.workload import Workload, until

PROMISE = Promise.WAITING_IS_FREE_AND_FAIR
SLOTS = 2
"""Of each of the two runtimes."""
SLEEPERS = 10 * SLOTS
RUN_TIMEOUT = 15
"""Longer than a freeze, and shorter than the sleepers wait."""
SLEEPER = """
async def sleeper(input, ctx):
    return await ctx.signal("wake")
"""
CROWD = """
import pathlib

async def arrive(file, ctx):
    with pathlib.Path(file).open("a") as notes:
        print(ctx.run.run_id, file=notes)
"""


class Sleepers(Workload):
    """Many more runs than there are slots wait for a signal through the whole storm."""

    promises = (PROMISE,)

    async def prepare(self):
        self.fleet.write("sleeper.py", SLEEPER)
        agent = {"type": "python", "target": "sleeper.py:sleeper"}
        return {"agents": {"sleeper": agent}}

    async def install(self):
        start = partial(self.invoke, "agent:sleeper", None, config={"run_timeout": RUN_TIMEOUT})
        self._runs = [await start(run_id=f"sleeper{each}") for each in range(SLEEPERS)]
        self._sent_at = monotonic()

    async def check(self):
        await asyncio.sleep(self._sent_at + 2 * RUN_TIMEOUT - monotonic())
        async with self.in_time(PROMISE, "a worker that holds runs which only wait"):
            await until(self._workers_are_empty)
        for run in self._runs:
            asleep = await retry(run.info)
            if not (asleep.waiting and asleep.waiting.reason == "signal"):
                self.findings.check(PROMISE, "sleepers", run.run_id, [f"it is {asleep.status}, and not parked"])
                continue
            await retry(partial(run.signal, "wake", "awake", key="once"))
            woken = await retry(run.wait)
            self.findings.expect(PROMISE, "sleepers", run.run_id, woken.output == "awake", f"it got {woken.error}")

    async def _workers_are_empty(self):
        return not any(worker.runs for worker in await self.fleet.workers())


class Flow(NamedTuple):
    """The runs of one tenant and one target."""

    tenant: str
    target: str
    runs: int
    priority: int = 3
    weight: int = 1


FLOWS = [
    Flow("idle", "batch", 15, priority=5),
    Flow("bulk", "batch", 40),
    Flow("bulk", "chat", 15),
    Flow("small", "batch", 15),
    Flow("pro", "batch", 45, weight=3),
    Flow("urgent", "chat", 15, priority=2),
]
"""In the order in which they are sent, which is far from the fair one."""
BLOCKERS = 8 * SLOTS
"""Enough to fill the slots of restarted runtimes too, while the dead ones' leases last."""
MAX_OVERTAKEN = 4 * SLOTS
"""Runs whose turn has come may be in another slot and not yet begun, or with a runtime that was just struck."""


class Crowds(Workload):
    """Lines up several flows while every slot is taken, frees the slots, and watches the order in which they start."""

    promises = (PROMISE,)

    async def prepare(self):
        self.fleet.write("crowd.py", CROWD)
        agents = {flow.target: {"type": "python", "target": "crowd.py:arrive"} for flow in FLOWS}
        plans = {flow.tenant: {"weight": flow.weight} for flow in FLOWS}
        return {"agents": agents, "plans": plans}

    async def accompany(self):
        for number in self.numbers():
            async with self.in_time(PROMISE, f"crowd{number}"):
                await self._crowd(f"crowd{number}")

    async def _crowd(self, name):
        blockers = [await self.start("safe_gate", run_id=f"{name}-block{each}", priority=1) for each in range(BLOCKERS)]
        await until(self._all_are_admitted)
        notes, flow_of, runs = self.fleet.folder / f"{name}.order", {}, []
        for flow in FLOWS:
            terms = {"tenant": flow.tenant, "plan": flow.tenant, "priority": flow.priority}
            for each in range(flow.runs):
                run_id = f"{name}-{flow.tenant}-{flow.target}{each}"
                flow_of[run_id] = flow
                runs.append(await self.invoke(f"agent:{flow.target}", str(notes), run_id=run_id, **terms))
        await until(self._all_are_admitted)
        for blocker in blockers:
            self.shop.open(blocker)
        for run in [*blockers, *runs]:
            await retry(run.wait)
        self._check_order(list(dict.fromkeys(notes.read_text().split())), flow_of)

    async def _all_are_admitted(self):
        return not (await jetstream.stream_state(self.client.nats, "invoke"))["messages"]

    def _check_order(self, started, flow_of):
        """A flow's nth run has its turn at n / weight. Turns that are less than a round apart may go either way."""
        counts, turns = Counter(), []
        for run_id in started:
            flow = flow_of[run_id]
            turns.append((flow.priority, counts[flow] / flow.weight))
            counts[flow] += 1
        for place, (priority, turn) in enumerate(turns):
            overtaken = sum(later < (priority, turn - 1) for later in turns[place:])
            fault = f"it started before {overtaken} runs whose turn came first"
            self.findings.expect(PROMISE, "runs in a crowd", started[place], overtaken <= MAX_OVERTAKEN, fault)
