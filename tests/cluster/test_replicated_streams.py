"""The fleet's streams on a NATS cluster."""

import asyncio
from contextlib import aclosing, suppress

import pytest

from hotplug.nats.connection import NatsConnection, retry
from hotplug.nats.revision_log import RevisionLog
from hotplug.nats.streams import provision
from hotplug.types.errors import Unavailable
from hotplug.types.revisions import Revision
from hotplug.types.settings import Settings
from tests.cluster.topologies import NatsCluster, running
from tests.harness import eventually

pytestmark = pytest.mark.usefixtures("trusted")


async def provisioned(url, **settings):
    nats = await NatsConnection.open(Settings(nats_url=url, **settings), "test")
    await retry(lambda: provision(nats, update=True), 60)
    return nats


async def copies(nats):
    streams = (await nats.jetstream("STREAM.LIST"))["streams"]
    return {
        each["config"]["num_replicas"] for each in streams if each["config"]["name"].startswith(nats.settings.namespace)
    }


async def test_streams_get_as_many_copies_as_there_are_servers_up_to_three(secrets, tmp_path):
    async with running(NatsCluster(tmp_path, secrets, size=2)) as nats, aclosing(await provisioned(nats.url())) as nats:
        assert await copies(nats) == {2}

        await nats.grow(3)
        await retry(lambda: provision(nats, update=True), 60)

        assert await copies(nats) == {3}


async def test_a_stated_number_of_copies_is_kept_to_or_refused(secrets, tmp_path):
    async with running(NatsCluster(tmp_path, secrets)) as nats:
        async with aclosing(await provisioned(nats.url(), stream_replicas=1)) as nats:
            assert await copies(nats) == {1}
        async with aclosing(
            await NatsConnection.open(Settings(nats_url=nats.url(), stream_replicas=5), "test")
        ) as nats:
            with pytest.raises(Unavailable, match="cannot keep 5 copies"):
                await provision(nats, update=True)


async def test_racing_commits_take_each_number_once_across_a_change_of_leader(secrets, tmp_path):
    won = []

    async def race(nats, goal):
        log = RevisionLog(nats)
        while (head := await retry(log.head)).number < goal:
            revision = Revision(number=head.number + 1, entries={"tool:mark": {"by": id(nats)}})
            with suppress(Unavailable):
                if await log.append(revision):
                    won.append(revision)

    async with running(NatsCluster(tmp_path, secrets)) as nats:
        wires = [await provisioned(url) for url in nats.url().split(",")]
        racing = asyncio.gather(*(race(nats, 150) for nats in wires))
        await eventually(lambda: len(won) >= 30)
        (leader := await nats.leader(wires[0], "revision")).kill()
        leader.start()
        await racing

        log = RevisionLog(wires[0])
        stored = [await retry(lambda seq=seq: log.get(seq), 30) for seq in range(1, 151)]
        await asyncio.gather(*(nats.aclose() for nats in wires))

    assert [revision.number for revision in stored] == list(range(1, 151))
    assert all(stored[revision.number - 1].entries == revision.entries for revision in won)
