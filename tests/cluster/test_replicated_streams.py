"""The fleet's streams on a NATS cluster."""

import asyncio
from contextlib import aclosing, suppress

import pytest

from hotplug.data.errors import Unavailable
from hotplug.data.revisions import Revision
from hotplug.data.settings import Settings
from hotplug.transport.revisions import RevisionLog
from hotplug.transport.streams import provision
from hotplug.transport.wire import Wire, patiently
from tests.cluster.topologies import NatsCluster, running
from tests.harness import eventually

pytestmark = pytest.mark.usefixtures("trusted")


async def provisioned(url, **settings):
    wire = await Wire.open(Settings(nats_url=url, **settings), "test")
    await patiently(lambda: provision(wire, update=True), 60)
    return wire


async def copies(wire):
    streams = (await wire.jetstream("STREAM.LIST"))["streams"]
    return {
        each["config"]["num_replicas"] for each in streams if each["config"]["name"].startswith(wire.settings.namespace)
    }


async def test_streams_get_as_many_copies_as_there_are_servers_up_to_three(secrets, tmp_path):
    async with running(NatsCluster(tmp_path, secrets, size=2)) as nats, aclosing(await provisioned(nats.url())) as wire:
        assert await copies(wire) == {2}

        await nats.grow(3)
        await patiently(lambda: provision(wire, update=True), 60)

        assert await copies(wire) == {3}


async def test_a_stated_number_of_copies_is_kept_to_or_refused(secrets, tmp_path):
    async with running(NatsCluster(tmp_path, secrets)) as nats:
        async with aclosing(await provisioned(nats.url(), stream_replicas=1)) as wire:
            assert await copies(wire) == {1}
        async with aclosing(await Wire.open(Settings(nats_url=nats.url(), stream_replicas=5), "test")) as wire:
            with pytest.raises(Unavailable, match="cannot keep 5 copies"):
                await provision(wire, update=True)


async def test_racing_commits_take_each_number_once_across_a_change_of_leader(secrets, tmp_path):
    won = []

    async def race(wire, goal):
        log = RevisionLog(wire)
        while (head := await patiently(log.head)).number < goal:
            revision = Revision(number=head.number + 1, entries={"tool:mark": {"by": id(wire)}})
            with suppress(Unavailable):
                if await log.append(revision):
                    won.append(revision)

    async with running(NatsCluster(tmp_path, secrets)) as nats:
        wires = [await provisioned(url) for url in nats.url().split(",")]
        racing = asyncio.gather(*(race(wire, 150) for wire in wires))
        await eventually(lambda: len(won) >= 30)
        (leader := await nats.leader(wires[0], "revision")).kill()
        leader.start()
        await racing

        log = RevisionLog(wires[0])
        stored = [await patiently(lambda seq=seq: log.get(seq), 30) for seq in range(1, 151)]
        await asyncio.gather(*(wire.aclose() for wire in wires))

    assert [revision.number for revision in stored] == list(range(1, 151))
    assert all(stored[revision.number - 1].entries == revision.entries for revision in won)
