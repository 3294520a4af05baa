"""Commands that share a pipeline."""

import asyncio
from contextlib import closing

from hotplug.stores.redis.connect import connect
from hotplug.stores.redis.link import shared_link
from hotplug.stores.redis.pipeline import exchange
from hotplug.types.errors import HotplugError


async def test_a_command_that_cannot_be_encoded_fails_alone(servers):
    async with shared_link(servers.redis_url) as link:
        calls = [link.call("ECHO", each) for each in ("before", "\ud800", None, "after")]
        before, *refused, after = await asyncio.gather(*calls, return_exceptions=True)
    assert (before, after) == (b"before", b"after")
    assert [type(each) for each in refused] == [HotplugError, HotplugError]


async def test_a_pipeline_may_outlast_the_timeout_while_replies_keep_coming(monkeypatch):
    loop, skipped = asyncio.get_running_loop(), 0
    clock = loop.time
    monkeypatch.setattr(loop, "time", lambda: clock() + skipped)

    async def slow_redis(reader, writer):
        nonlocal skipped
        with closing(writer):
            while line := await reader.readline():
                if line == b"PING\r\n":
                    for _ in range(10):  # Turns of the loop in which the last reply is read.
                        await asyncio.sleep(0)
                    skipped += 4
                if line in (b"PING\r\n", b"CLIENT\r\n"):
                    writer.write(b"+OK\r\n")

    async with await asyncio.start_server(slow_redis, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        async with connect(f"redis://127.0.0.1:{port}?socket_timeout=10", None) as client:
            assert await exchange(client, [("PING",)] * 5) == [b"OK"] * 5


async def test_replies_are_bytes_even_if_the_url_asks_for_text(servers):
    async with shared_link(f"{servers.redis_url}?decode_responses=true") as link:
        assert await link.call("ECHO", b"\xff") == b"\xff"
