"""After `forget`, a marker that the user sent is in no key, row or stream, whatever their runs were doing."""

import asyncio
import json
import re
from contextlib import suppress
from secrets import token_hex

import asyncpg
import pytest
from nats.js.errors import NotFoundError
from redis.asyncio import Redis
from zstandard import ZstdError

from hotplug.nats import jetstream
from hotplug.stores.packing import decompress
from tests.harness import Fleet, Servers, eventually
from tests.harness.servers import needs_pgvector

COMPRESSED = b"\x03"
CODE = """
import asyncio, pathlib

FOLDER = pathlib.Path({folder!r})

class Embeddings:
    model = "one"

    async def embed(self, texts):
        return [[1.0, 0.5] for _ in texts]

async def diary(input, ctx):
    async def write():
        await ctx.session.set("note", input["text"])
        await ctx.memory.set("note", input["text"])
        await ctx.artifacts.put("note", input["text"])

    async def hold():
        (FOLDER / "held").touch()
        while not (FOLDER / "open").exists():
            await asyncio.sleep(0.02)
        return input["text"] * 10_000

    await ctx.step("write", write)
    match input["then"]:
        case "ask":
            await ctx.ask(input["text"])
        case "sleep":
            await ctx.sleep("1h")
        case "fail":
            raise ValueError(input["text"])
        case "child":
            await ctx.agent("diary", input | {{"then": "end"}})
        case "hold":
            await ctx.step("hold", hold, idempotent=True)
            await ctx.step("again", write)
    return input["text"]
"""
SECTIONS = {
    "agents": {"diary": {"type": "python", "target": "diary.py:diary"}},
    "embedding_providers": {"default": {"type": "python", "target": "diary.py:Embeddings"}},
    "context_adapters": {"files": {"type": "rag", "match_context": ["tenant", "user"]}},
}


@pytest.fixture(params=["redis", pytest.param("postgres", marks=needs_pgvector)])
async def fleet(request, tmp_path):
    async with (
        Servers(tmp_path / "servers", postgres=request.param == "postgres") as servers,
        Fleet(servers, tmp_path, runtimes=2, ack_wait=3) as fleet,
    ):
        fleet.write("diary.py", CODE.format(folder=str(tmp_path)))
        await fleet.apply(SECTIONS)
        yield fleet


async def in_redis(url):
    async with Redis.from_url(url) as redis:
        for key in await redis.keys():
            match await redis.type(key):
                case b"hash":
                    values = [part for pair in (await redis.hgetall(key)).items() for part in pair]
                case b"list":
                    values = await redis.lrange(key, 0, -1)
                case b"zset":
                    values = await redis.zrange(key, 0, -1)
                case b"set":
                    values = await redis.smembers(key)
                case b"stream":
                    values = [value for _, fields in await redis.xrange(key) for value in fields.values()]
                case _:
                    values = [await redis.get(key) or b""]
            for value in (key, *values):
                yield key.decode(), value


async def in_postgres(url):
    connection = await asyncpg.connect(url)
    tables = "SELECT format('%I.%I', schemaname, tablename) FROM pg_tables WHERE schemaname !~ '^(pg_|information)'"
    for (table,) in await connection.fetch(tables):
        for row in await connection.fetch(f"SELECT * FROM {table}"):
            for value in row:
                yield table, value if isinstance(value, bytes) else str(value).encode()
    await connection.close()


async def in_nats(fleet):
    streams = fleet.nats.jetstream()
    for info in await streams.streams_info():
        for seq in range(info.state.first_seq, info.state.last_seq + 1) if info.state.messages else ():
            with suppress(NotFoundError):
                message = await streams.get_msg(info.config.name, seq)
                yield info.config.name, message.subject.encode() + (message.data or b"")


def readings(value):
    """The value itself, and what its end holds if that is compressed."""
    yield value
    for found in re.finditer(COMPRESSED, value):
        with suppress(ZstdError, MemoryError):
            yield decompress(value[found.start() :])


async def places_with(fleet, marker):
    """The keys, tables and streams that hold the marker, compressed or not."""
    sources = [in_redis(fleet.servers.redis_url), in_nats(fleet)]
    if fleet.servers.postgres:
        sources.append(in_postgres(fleet.servers.postgres.url))
    found = set()
    for source in sources:
        async for place, value in source:
            if any(marker.encode() in text for text in readings(value)):
                found.add(place)
    return found


async def first_answer(ask):
    """A request may go to the frozen runtime, so another is sent each second."""
    tries = []
    while not any(each.done() for each in tries):
        tries.append(asyncio.create_task(ask()))
        await asyncio.wait(tries, timeout=1, return_when=asyncio.FIRST_COMPLETED)
    for each in tries:
        each.cancel()
    return next(each for each in tries if each.done()).result()


async def test_a_forgotten_users_marker_is_nowhere(fleet):
    client, marker, kept = fleet.client, token_hex(8), token_hex(8)
    owner = {"tenant": "acme", "user": f"user-{marker}"}

    async def start(then, text=marker, agent="agent:diary", **options):
        options = owner | {"tags": [text[:16]], "context": {"note": text[:16]}} | options
        return await client.invoke(agent, {"then": then, "text": text}, **options)

    await (await start("end", kept, thread_id="t", user="bob")).result()
    await client.put_document("notes", kept, {"tenant": "acme", "user": "bob"})
    await client.put_document("notes", marker, owner)
    await (await start("child", thread_id=marker)).result()
    large = await start("end", marker * 80_000, thread_id=marker)
    await large.result()
    await client.thread_messages(marker, **owner)
    await client.fork_thread(marker, large.run_id, f"fork of {marker}", **owner)
    failed = await start("fail")
    await failed.wait()
    await client.run((await client.retry(failed.run_id)).run_id).wait()
    await (await start("ask", thread_id="paused")).wait()
    await start("sleep", thread_id="waiting")
    await start("end", delay="1h")
    await (await start("end", agent="agent:nobody")).wait()
    invalid = json.dumps({"input": marker, "priority": marker, **owner}).encode()
    await fleet.nats.request(f"{fleet.namespace}.invoke.agent.diary", invalid)
    await eventually(lambda: has_dead_letters(client, 2))
    held = await start("hold", thread_id="t")
    await eventually((fleet.folder / "held").exists)
    await start("end", thread_id="t")

    frozen = await fleet.owner(held.run_id)
    assert len(await places_with(fleet, marker)) > 8
    frozen.freeze()
    for _ in range(10):  # NATS delivers some of these to the frozen runtime.
        body = json.dumps({"input": {"then": "end", "text": marker * 1000}, **owner}).encode()
        await fleet.nats.request(f"{fleet.namespace}.invoke.agent.diary", body)
    await first_answer(lambda: client.forget(**owner))
    assert await places_with(fleet, marker) == set()

    (fleet.folder / "open").touch()
    frozen.thaw()
    await fleet.ready(frozen)
    await frozen.stop()
    assert await places_with(fleet, marker) == set()
    assert (await jetstream.stream_state(client.nats, "invoke"))["messages"] == 0
    assert [run.user for run in (await client.runs()).runs] == ["bob"]

    assert len(await places_with(fleet, kept)) > 4
    assert json.loads((await fleet.cli("forget", "--tenant", "acme", "--json")).stdout) == {"runs": 1}
    assert await places_with(fleet, kept) == set()


async def has_dead_letters(client, count):
    return len(await client.dead_letters()) == count
