"""Good and broken candidates, rolled out under load while every service and server is killed and frozen.

It has a fleet of its own, since a rollout refuses the changes that the storm makes.
"""

import argparse
import asyncio
import sys
import tempfile
from collections import Counter
from functools import partial
from itertools import count
from pathlib import Path
from secrets import token_hex
from time import monotonic

import uvloop

from hotplug import Manifest, errors
from hotplug.nats.connection import retry
from tests.chaos.storm import Storm
from tests.harness import Fleet, Servers, eventually
from tests.harness.workshop import Workshop

CALLERS = 6
STUCK_SECONDS = 300
TARGETS = {"runtime": 3, "registry": 3, "nats": 1, "redis": 1}
TOOLS = """
import asyncio

async def version():
    await asyncio.sleep(0.05)
    {ending}
"""
NODES = {"first": {"tool": "version", "input": {}}, "second": {"tool": "version", "input": {}, "after": ["first"]}}
SECTIONS = {
    "tools": {"version": {"type": "python", "target": "versioned.py:version", "idempotent": True}},
    "graphs": {"versioned": {"nodes": NODES, "output": "=[first, second]"}},
}


class Rollouts:
    """Nobody promotes or aborts: each good candidate must become live by itself, and each broken one must go."""

    def __init__(self, fleet):
        self.fleet, self.client = fleet, fleet.client
        self.broken, self.seen = [], Counter()
        self._versions = {}
        """By revision, what its tool returns; or None if that raises."""
        self._gone = frozenset()
        """The revisions that no new run may get."""
        self._ended = []

    async def apply(self, version, **fields):
        ending = f"return {version!r}" if version else f"raise ValueError({token_hex(4)!r})"
        self.fleet.write("versioned.py", TOOLS.format(ending=ending))
        send = partial(Manifest(SECTIONS, self.fleet.folder).send, self.client.change, id=token_hex(8), **fields)

        async def committed():
            try:
                return await send()
            except errors.ChangeRefused:  # No runtime was up, or one was frozen for too long.
                return None

        applied = await eventually(committed, timeout=STUCK_SECONDS)
        self._versions[applied.revision] = version

    async def roll_out(self, number):
        is_good = number % 2 == 0
        canary = {"percent": 20, "auto": {"runs": 10 if is_good else 200, "time": 1}}
        await self.apply(f"v{number + 1}" if is_good else None, canary=canary)

        async def ended():
            report = await self.client.rollout()
            return report if report.state != "running" else None

        report = await eventually(ended, timeout=STUCK_SECONDS)
        self._gone |= {report.live_revision if report.state == "promoted" else report.candidate_revision}
        self.seen[report.state] += 1
        if (report.state == "promoted") != is_good:
            self.broken.append(f"Revision {report.candidate_revision} was {report.state}. {report.reason}")

    async def call(self, numbers, calm):
        while not calm.is_set():
            run_id, gone = f"r{next(numbers)}", self._gone
            run = await retry(partial(self.client.invoke, "graph:versioned", "Go", run_id=run_id))
            self._ended.append((await asyncio.wait_for(retry(run.wait), STUCK_SECONDS), gone))

    def check(self):
        for info, gone in self._ended:
            self.seen[f"runs {info.status}"] += 1
            version = self._versions.get(info.revision, "no version")
            if info.revision in gone:
                self.broken.append(f"{info.run_id} got revision {info.revision}, which had been replaced or withdrawn")
            if version and info.output != [version, version]:
                self.broken.append(f"{info.run_id} on {version} gave {info.output}, with the error {info.error}")
            if not version and info.status != "failed":
                self.broken.append(f"{info.run_id} is {info.status} on the broken revision {info.revision}")


async def rollouts_under_blows(folder, rounds, seed):
    async with (
        Servers(folder / "servers") as servers,
        Fleet(servers, folder, runtimes=2, registries=2, sweep_interval=5, max_takeovers=100) as fleet,
    ):
        rollouts, calm, numbers = Rollouts(fleet), asyncio.Event(), count()
        storm = Storm(Workshop(fleet), seed, TARGETS, ("kill", "freeze"))
        await rollouts.apply("v0")
        async with asyncio.TaskGroup() as group:
            group.create_task(storm._strike(calm))
            for _ in range(CALLERS):
                group.create_task(rollouts.call(numbers, calm))
            for number in range(rounds):
                await rollouts.roll_out(number)
            calm.set()
        rollouts.check()
        return rollouts, storm.blows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m tests.chaos.rollouts")
    parser.add_argument("--rounds", type=int, default=6)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    folder, began = Path(tempfile.mkdtemp(prefix="hotplug-chaos-")), monotonic()
    rollouts, blows = uvloop.run(rollouts_under_blows(folder, options.rounds, options.seed))
    print(*rollouts.broken[:50], sep="\n")
    print(f"{options.rounds} rollouts in {monotonic() - began:.0f} s under {dict(blows)}: {dict(rollouts.seen)}")
    print(f"{len(rollouts.broken)} broken promises. The logs are in {folder}.")
    sys.exit(bool(rollouts.broken))
