"""A managed Redis fails over: its one address leads to the new master, and open connections stay with the old one."""

import asyncio
from contextlib import closing, suppress

import pytest
from redis.asyncio import Redis

from hotplug import Manifest, errors
from hotplug.events.system import SystemEvents
from hotplug.stores.redis.link import shared_link
from hotplug.types.base import utc_now
from tests.harness.servers import Servers


class ManagedRedis:
    """Two servers behind a proxy, which sends each new connection to the one that is master at that moment."""

    def __init__(self, master, replica):
        self.master, self.replica = master, replica
        self.url = None

    async def fail_over(self):
        async with Redis(port=self.replica) as promoted, Redis(port=self.master) as demoted:
            await promoted.replicaof("NO", "ONE")
            await demoted.replicaof("127.0.0.1", self.replica)
        self.master, self.replica = self.replica, self.master

    async def proxy(self, client_reader, client_writer):
        server_reader, server_writer = await asyncio.open_connection("127.0.0.1", self.master)
        await asyncio.gather(copy(client_reader, server_writer), copy(server_reader, client_writer))


async def copy(reader, writer):
    with closing(writer), suppress(ConnectionError):
        while data := await reader.read(65536):
            writer.write(data)


@pytest.fixture
async def managed(tmp_path):
    async with Servers(tmp_path / "a") as first, Servers(tmp_path / "b") as second:
        managed = ManagedRedis(first.redis_port, second.redis_port)
        with closing(await asyncio.start_server(managed.proxy, "127.0.0.1", 0)) as proxy:
            managed.url = f"redis://127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
            yield managed


@pytest.mark.parametrize(
    "write",
    [
        lambda link: link.call("HSET", "digests", "a.md", "1"),
        lambda link: link.run("put_vectors", ("models", "digests", "vectors"), "m", "a.md", "1", "data", "v"),
    ],
    ids=["a command", "a script"],
)
async def test_a_write_reaches_the_new_master(managed, write):
    async with shared_link(managed.url) as link:
        await link.call("PING")
        await managed.fail_over()

        await asyncio.wait_for(write(link), 20)

    async with Redis(port=managed.master) as master:
        assert await master.hgetall("digests") == {b"a.md": b"1"}


async def test_the_health_check_names_the_cause_once_and_then_passes(managed):
    async with shared_link(managed.url) as link:
        await link.check("probe")
        await managed.fail_over()

        with pytest.raises(errors.Unavailable, match="replica, not the master"):
            await link.check("probe")
        await link.check("probe")


async def test_a_stream_publisher_reaches_the_new_master_at_its_next_try(managed):
    entry = {"type": "redis_stream", "stream": "events", "url": managed.url}
    events = [SystemEvents(utc_now).event("registry.instantiate_started", "tool:a", 1, {}, "debug")]
    async with await Manifest({"event_publishers": {"it": entry}}).into_extensions(queue=True) as extensions:
        publisher = extensions.event_publishers.get("it")
        await managed.fail_over()

        with pytest.raises(errors.Unavailable):
            await publisher.send(events)
        await publisher.send(events)

    async with Redis(port=managed.master) as master:
        assert await master.xlen("events") == 1
