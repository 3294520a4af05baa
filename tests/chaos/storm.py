"""Drives runs through a fleet while its processes are killed and frozen."""

import asyncio
import random
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from hotplug import errors
from hotplug.nats.connection import retry
from tests.chaos.backtests import Backtests
from tests.chaos.bad_code import BadCode
from tests.chaos.budgets import Budgets
from tests.chaos.outages import Outages
from tests.chaos.retries import Retries
from tests.chaos.timers import Timers
from tests.harness import Fleet, Servers
from tests.harness.servers import ON_POSTGRES
from tests.harness.workshop import Workshop

PLANS = [
    ["quick"],
    ["slow", "quick"],
    ["safe_slow", "slow"],
    [["slow", "safe_slow", "quick"], "quick"],
    ["child", "slow"],
    ["quick", "refund", "slow"],
]
TARGETS = {"runtime": 6, "registry": 1, "publisher": 1, "nats": 1, "redis": 1} | (
    {"postgres": 1} if ON_POSTGRES else {}
)
AUDIT = {"type": "jetstream", "stream": "AUDIT", "subject": "audit", "filter": {"kinds": ["run.*", "tool.*"]}}


@dataclass
class Sent:
    """What a caller knows of a run that the queue accepted."""

    run_id: str
    thread_id: str
    floor: int
    """The latest revision whose `apply` had returned when it was sent."""
    cancelled: bool = False
    read: list = field(default_factory=list)
    """The ids that `run.events()` gave, deltas aside."""


class Storm:
    def __init__(self, shop, seed, targets, actions):
        self.shop, self.fleet, self.client = shop, shop.fleet, shop.client
        self.sent, self.blows, self.revision = [], Counter(), 0
        self.bad_code = BadCode(shop.fleet, seed)
        self.backtests = Backtests(shop.fleet)
        self.retries = Retries(shop.fleet, seed)
        self.budgets = Budgets(shop.fleet)
        self.timers = Timers(shop.fleet, seed)
        self._seed, self._targets, self._actions = seed, targets, actions

    async def run(self, runs, at_once):
        await self.bad_code.install()
        await self.backtests.install()
        await self.retries.install()
        await self.budgets.install()
        self.revision = (await self.fleet.apply({"event_publishers": {"audit": AUDIT}})).revision
        await self.timers.install()
        threads, calm = iter(range(runs // 4)), asyncio.Event()
        async with asyncio.TaskGroup() as group:
            group.create_task(self._strike(calm))
            group.create_task(self._swap(calm))
            group.create_task(self.timers.run(calm))
            group.create_task(self.backtests.run(calm))
            group.create_task(self.retries.run(calm))
            group.create_task(self.budgets.run(calm))
            group.create_task(self.bad_code.run(calm))
            await asyncio.gather(*(self._caller(threads) for _ in range(at_once)))
            calm.set()

    async def _caller(self, threads):
        """Sends a thread's four turns back to back, and follows each to its end."""
        for number in threads:
            chance, turns = random.Random(f"{self._seed}-{number}"), []
            for turn in range(4):
                sent = Sent(f"r{number}-{turn}", f"t{number}", self.revision, cancelled=chance.random() < 0.05)
                plan, named = chance.choice(PLANS), {"run_id": sent.run_id, "thread_id": sent.thread_id}
                self.shop.open(sent)
                run = await retry(lambda plan=plan, named=named: self.shop.start(*plan, **named))
                self.sent.append(sent)
                turns.append(self._follow(run, sent, chance.random() / 2))
            await asyncio.gather(*turns)

    async def _follow(self, run, sent, delay):
        if sent.cancelled:
            await asyncio.sleep(delay)
            await retry(run.cancel)
        after = None
        while True:
            async for event in run.events(after):
                after = event.id
                sent.read += [event.id] if event.kind != "model.delta" else []
            if run.status != "interrupted":
                return
            if answers := {each.id: True for each in (await retry(run.info)).interrupts}:
                with suppress(errors.Conflict):
                    await retry(lambda answers=answers: run.resume(answers))

    async def _swap(self, calm):
        while not calm.is_set():
            with suppress(errors.Unavailable, errors.ChangeRefused):
                await self.shop.install(f"v{self.revision}")
                self.revision = max(self.revision, (await self.client.status()).revision)
            await asyncio.sleep(8)  # Each change of code starts a process on every runtime.

    async def _strike(self, calm):
        chance = random.Random(self._seed)
        while not calm.is_set():
            await asyncio.sleep(chance.uniform(1, 4))
            (target,) = chance.choices(list(self._targets), self._targets.values())
            server = getattr(self.fleet.servers, target, None)
            process = server or chance.choice([each for each in self.fleet.services if each.name == target])
            action, seconds = chance.choice(self._actions), chance.uniform(0.5, 3 if server else 7)
            self.blows[f"{action} {target}"] += 1
            if action == "freeze":
                process.freeze()
                await asyncio.sleep(seconds if len(self._actions) > 1 else 7)
                process.thaw()
            else:
                await process.stop() if action == "stop" else process.kill()
                await asyncio.sleep(seconds / 4)
                process.start()


async def storm(folder, check, runs, seed, *, fence=True, at_once=64):
    """The storm, and what `check` found after it. Without the fence it only freezes runtimes."""
    blows = (TARGETS, ("kill", "kill", "freeze", "freeze", "stop")) if fence else ({"runtime": 1}, ("freeze",))
    env = {} if fence else {"PYTHONPATH": str(Path(__file__).with_name("unfenced"))}
    async with (
        Servers(folder / "servers") as servers,
        Fleet(servers, folder, env=env, runtimes=3, publishers=2, registries=2, sweep_interval=5) as fleet,
    ):
        raging = Storm(await Workshop(fleet).install(), seed, *blows)
        async with Outages(fleet, seed) as raging.outages:
            await raging.run(runs, at_once)
        await fleet.ready(*fleet.services)
        late, timed = await raging.timers.check()
        overspent, spending = await raging.budgets.check()
        await raging.shop.drained()
        broken, seen = await check(raging)
        return raging, (broken + overspent + late, seen + spending + timed)
