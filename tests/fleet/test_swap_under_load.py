"""Fifty changes, each of a provider and a tool's code together, under load on three runtimes."""

import asyncio
from contextlib import asynccontextmanager
from itertools import count

import pytest

from tests.harness import Fleet, Servers, eventually
from tests.harness.versions import version_of, versioned, versions_everywhere

CALLERS, CHANGES = 8, 50
VERSIONS = count(1)


@pytest.fixture(scope="module")
async def fleet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    async with Servers(folder / "servers") as servers, Fleet(servers, folder, runtimes=3, ack_wait=2) as fleet:
        yield fleet


class Load:
    def __init__(self, fleet):
        self.fleet, self.applied, self.seen, self.stopping = fleet, 0, set(), False

    async def change(self, new_code=True):
        version = next(VERSIONS)
        if new_code:
            self.code = version
        applied = await self.fleet.client.apply(versioned(self.fleet, version, self.code))
        self.applied = version
        return applied

    async def run(self):
        least = self.applied
        self.seen.add(version := await version_of(await self.fleet.client.invoke("probe", "")))
        assert version >= least, "a run that was invoked after apply returned saw an older revision"

    async def changes(self, number):
        """A long series changes code once, which starts a process on each runtime."""
        for index in range(number):
            await self.change(new_code=index == CHANGES // 2)
            await self.run()

    async def caller(self):
        while not self.stopping:
            await self.run()


@asynccontextmanager
async def under_load(fleet):
    await (load := Load(fleet)).change()
    async with asyncio.TaskGroup() as load.tasks:
        for _ in range(CALLERS):
            load.tasks.create_task(load.caller())
        yield load
        load.stopping = True
    assert len(load.seen) >= CHANGES
    assert await versions_everywhere(fleet) == {load.applied}


async def test_no_run_fails_mixes_revisions_or_is_stale(fleet):
    async with under_load(fleet) as load:
        await load.changes(CHANGES)


async def test_nor_with_a_replica_frozen_across_a_change(fleet):
    sleeper = fleet.runtimes[0]
    async with under_load(fleet) as load:
        await load.changes(CHANGES // 2)
        sleeper.freeze()
        try:
            assert sleeper.id not in [verdict.replica for verdict in (await load.change()).verdicts]
            for _ in range(100):  # Some of these land in the frozen replica's socket.
                load.tasks.create_task(load.run())
            await load.changes(1)
        finally:
            sleeper.thaw()
        await load.changes(CHANGES // 2)


async def test_nor_after_nats_has_restarted(fleet):
    async with under_load(fleet) as load:
        await load.changes(5)
        fleet.servers.nats.kill()
        await eventually(lambda: not fleet.client.nats.driver.is_connected)
        fleet.servers.nats.start()

        assert len((await load.change()).verdicts) == 3
        await load.changes(CHANGES)


async def test_every_runtime_checks_a_change_after_nats_died_with_their_heartbeats_unanswered(fleet):
    await fleet.ready(*fleet.runtimes)
    fleet.servers.nats.freeze()
    await asyncio.sleep(0.8)  # Longer than the time between two heartbeats.
    fleet.servers.nats.kill()
    await eventually(lambda: not fleet.client.nats.driver.is_connected)
    fleet.servers.nats.start()

    applied = await fleet.client.register("chat_provider:late", {"type": "scripted", "replies": ["Hi"]})

    assert len(applied.verdicts) == 3
