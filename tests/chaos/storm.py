"""Drives workloads through a fleet while its processes are killed and frozen."""

import asyncio
import random
from collections import defaultdict
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from functools import partial
from time import monotonic

from hotplug import errors
from hotplug.service import presence
from hotplug.support.retry import Backoff, retry_on
from tests.chaos.approvals import Approvals
from tests.chaos.backtests import Backtests
from tests.chaos.bad_code import BadCode
from tests.chaos.budgets import Budgets
from tests.chaos.changes import StoreSwaps, Swaps
from tests.chaos.deletes import Deletes
from tests.chaos.end_users import EndUsers
from tests.chaos.full import FullRedis
from tests.chaos.leaks import SECRET_ENV, Leaks
from tests.chaos.outages import Outages
from tests.chaos.retries import Retries
from tests.chaos.rollouts import Rollouts
from tests.chaos.timers import Timers
from tests.chaos.turns import Turns
from tests.chaos.waiting import SLOTS, Crowds, Sleepers
from tests.chaos.workload import Stage, until
from tests.harness import Fleet, Servers
from tests.harness.workshop import Workshop

OVERLAPPING_SHARE = 0.3
"""Of the blows, which do not wait for the fleet to recover. If none waited, a slow machine would get nothing done."""
MAX_RECOVERY_SECONDS = 300


@dataclass(frozen=True)
class Storm:
    """A fleet, what it is given to do, and the blows that it takes meanwhile."""

    workloads: tuple
    services: dict
    """How many replicas each service has."""
    targets: dict
    """The services and servers to strike, with their weights. One that the fleet lacks is left out."""
    actions: tuple = ("kill", "freeze")
    freeze_seconds: tuple = (0.5, 7)
    settings: dict = field(default_factory=dict)

    @property
    def promises(self):
        return {promise for workload in self.workloads for promise in workload.promises}


STORMS = {
    "main": Storm(
        (Turns, Swaps, StoreSwaps, Leaks, Outages, BadCode, Approvals, EndUsers, Budgets, Retries, Backtests, Timers),
        services={"runtime": 3, "registry": 2, "publisher": 2},
        targets={"runtime": 6, "registry": 1, "publisher": 1, "gateway": 1, "nats": 1, "redis": 1, "postgres": 1},
        actions=("kill", "kill", "freeze", "freeze", "stop"),
    ),
    # The order of runs shows only where slots are few.
    "crowded": Storm(
        (Sleepers, Crowds),
        services={"runtime": 2, "registry": 1},
        targets={"runtime": 1},
        settings={"slots": SLOTS, "ack_wait": 2, "max_takeovers": 100},
    ),
    # A full Redis fails runs that the other workloads expect to complete.
    "full": Storm(
        (Deletes, FullRedis),
        services={"runtime": 2, "registry": 1},
        targets={"runtime": 1},
        settings={"ack_wait": 2},
    ),
    # A rollout refuses the changes that the other workloads make.
    "rollouts": Storm(
        (Rollouts,),
        services={"runtime": 2, "registry": 2},
        targets={"runtime": 3, "registry": 3, "nats": 1, "redis": 1},
        settings={"max_takeovers": 100},
    ),
}


async def weather(storm, folder, options, findings, env=None):
    """Puts a new fleet through the storm, and adds to `findings`. `env` goes to all its services."""
    settings = {"sweep_interval": 5, "cache_dir": folder / "cache"} | storm.settings
    async with (
        Servers(folder / "servers") as servers,
        Fleet(servers, folder, env=SECRET_ENV | (env or {}), **settings) as fleet,
        AsyncExitStack() as closing,
    ):
        stage = Stage(await _despite_refusals(Workshop(fleet).install), options, findings, closing)
        workloads = [workload(stage) for workload in storm.workloads]
        await _install(fleet, workloads)
        await _scale_up(stage, storm.services)

        began = monotonic()
        async with asyncio.TaskGroup() as group:
            group.create_task(_strike(storm, stage))
            for workload in workloads:
                group.create_task(workload.accompany())
            leads = [group.create_task(workload.lead()) for workload in workloads]
            try:
                await asyncio.gather(asyncio.sleep(options.seconds), *leads)
            finally:  # After an error too, since nats-py can swallow a workload's cancellation.
                stage.calm.set()
        await _until_ready(stage)

        calmed = monotonic()
        for workload in reversed(workloads):  # The first needs a fleet at rest, and the last stops a schedule.
            await workload.check()
        print(f"It lasted {calmed - began:.0f} s, and the checks took {monotonic() - calmed:.0f} s.", flush=True)


async def _install(fleet, workloads):
    manifest = defaultdict(dict)
    for workload in workloads:
        for name, entries in (await workload.prepare()).items():
            manifest[name] |= entries
    if manifest:
        await _despite_refusals(partial(fleet.apply, dict(manifest)))
    for workload in workloads:
        await _despite_refusals(workload.install)


async def _despite_refusals(change):
    """On a starved machine the only runtime can miss its heartbeats, and a change is then refused."""
    return await retry_on(errors.ChangeRefused, change, Backoff(1, 2), patience=120)


async def _scale_up(stage, services):
    """This comes after the workloads are installed, as each of those changes starts a worker on every runtime."""
    fleet = stage.shop.fleet
    for name, count in services.items():
        for _ in range(count - len(fleet.live(name))):
            fleet.start(name)
    await _until_ready(stage)


async def _until_ready(stage):
    """It has more patience than `Fleet.ready`, since a restarted server may have a great deal to load."""
    fleet = stage.shop.fleet

    async def all_are_ready():
        for service in fleet.services:
            assert service.alive, f"{service.log_file.name} has exited: {service.log[-3000:]}"
        ready = {replica.id for replica in await presence.replicas(fleet.client.nats) if replica.ready}
        return all(service.id in ready for service in fleet.services)

    await asyncio.wait_for(until(all_are_ready), MAX_RECOVERY_SECONDS)


async def _strike(storm, stage):
    fleet, chance = stage.shop.fleet, random.Random(stage.options.seed)
    servers = {name: server for name in storm.targets if (server := getattr(fleet.servers, name, None))}
    targets = {name: weight for name, weight in storm.targets.items() if name in servers or fleet.live(name)}
    while not stage.calm.is_set():
        if chance.random() > OVERLAPPING_SHARE:
            await _until_ready(stage)
        await asyncio.sleep(chance.uniform(0.5, 3) * stage.options.pace)
        (target,) = chance.choices(list(targets), targets.values())
        process = servers.get(target) or chance.choice([each for each in fleet.services if each.name == target])
        action = chance.choice(storm.actions)
        seconds = chance.uniform(0.5, 3) if target in servers else chance.uniform(*storm.freeze_seconds)
        stage.findings.blows[f"{action} {target}"] += 1
        if action == "freeze":
            process.freeze()
            try:
                await asyncio.sleep(seconds)
            finally:
                process.thaw()
            continue
        if action == "stop":
            await process.stop()
        else:
            process.kill()
        await asyncio.sleep(seconds / 4)
        process.start()
