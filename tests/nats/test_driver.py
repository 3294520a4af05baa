"""nats-py's client on uvloop, as the services run it."""

import asyncio

import uvloop

from hotplug.nats.connection import NatsConnection, retry
from hotplug.types.settings import Settings


def test_publishing_on_a_socket_that_has_just_closed_raises_nothing_and_the_connection_comes_back(servers):
    async def main():
        nats = await NatsConnection.open(Settings(nats_url=servers.nats_url), "test")
        nats.driver._transport._io_writer.transport.abort()
        for _ in range(20):
            await nats.publish("nobody.listens", b"x")
            await nats.driver.publish_all([("nobody.listens", b"x")])
            await asyncio.sleep(0)
        info = await retry(lambda: nats.jetstream("INFO"), 30)
        await nats.aclose()
        return info

    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        assert "limits" in runner.run(main())
