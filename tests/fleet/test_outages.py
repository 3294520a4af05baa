"""NATS and Redis go away, freeze and fill up."""

import asyncio
import re

import aiohttp
import pytest
from redis.asyncio import Redis

from hotplug import errors
from hotplug.events import feed
from tests.harness import Fleet, Servers, eventually, free_port
from tests.harness.servers import ON_POSTGRES
from tests.harness.workshop import Workshop


@pytest.fixture(scope="module")
async def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    async with Servers(folder / "servers") as servers, Fleet(servers, folder, ack_wait=2, max_queued=20) as fleet:
        fleet.health = free_port()
        await fleet.add("runtime", env={"HOTPLUG_HEALTH_PORT": str(fleet.health)})
        yield await Workshop(fleet).install()


async def probe(shop, path):
    async with aiohttp.request("GET", f"http://127.0.0.1:{shop.fleet.health}/{path}") as response:
        return response.status, await response.json()


async def becomes(shop, status):
    async def answers_so():
        found, body = await probe(shop, "readyz")
        return found == status and body

    return await eventually(answers_so, f"/readyz to answer {status}")


@pytest.mark.parametrize("server", ["nats", "redis", "postgres"] if ON_POSTGRES else ["nats", "redis"])
@pytest.mark.parametrize(("away", "back"), [("kill", "start"), ("freeze", "thaw")])
async def test_services_wait_out_an_outage_and_runs_and_readers_lose_nothing(shop, server, away, back):
    thread_id = f"{server}-{away}"
    during, held = await shop.start("gate", "quick", thread_id=thread_id), await shop.start("gate")
    waiting = await shop.start("quick", thread_id=thread_id)
    reader = asyncio.create_task(asyncio.wait_for(_collect(during), 100))
    await shop.at_gate(during), await shop.at_gate(held)

    getattr(getattr(shop.fleet.servers, server), away)()
    try:
        shop.open(during)
        assert (await becomes(shop, 503))["problem"]
        assert (await probe(shop, "healthz"))[0] == 200
    finally:
        getattr(getattr(shop.fleet.servers, server), back)()
    await becomes(shop, 200)

    assert await reader == await shop.log(during)
    assert (await during.result(), await waiting.result()) == ("v1 v1", "v1")
    shop.open(held)
    assert await held.result() == "v1"
    assert (shop.done(during), shop.done(held)) == (["gate", "quick"], ["gate"])
    await shop.fleet.ready(*shop.fleet.runtimes)


async def _collect(run):
    return [event async for event in run.events()]


async def _shortages(shop):
    return (await shop.client.status()).shortages


async def test_a_full_redis_and_then_a_full_queue_push_back_and_lose_nothing(shop):
    run = await shop.start("gate", "quick")
    await shop.at_gate(run)
    accepted = []

    async def fill_the_queue():
        for _ in range(100):
            accepted.append(await shop.start("quick"))

    async with Redis.from_url(shop.fleet.servers.redis_url) as redis:
        await redis.config_set("maxmemory", 1)
        try:
            await eventually(lambda: _shortages(shop))
            with pytest.raises(errors.LimitExceeded, match="queue is full"):
                await fill_the_queue()
        finally:
            await redis.config_set("maxmemory", 0)

    shop.open(run)
    assert await run.result() == "v1 v1"
    assert len(accepted) >= 10
    assert [await each.result() for each in accepted] == ["v1"] * len(accepted)


async def test_a_message_that_came_back_undelivered_does_not_block_its_thread(shop):
    run = await shop.start("quick", thread_id="back")
    await run.result()
    await shop.drained()
    # The state that a NATS crash can leave: a finished run's message is stored, and will not be delivered.
    await _submit_and_put_off(shop, run_id=run.run_id, thread_id="back")

    assert await (await shop.start("quick", thread_id="back")).result() == "v1"
    assert shop.done(run) == ["quick"]
    await shop.client.delete_thread("back")
    await shop.drained()


async def test_a_message_that_came_back_with_no_turn_behind_it_leaves_the_queue(shop, tmp_path):
    async with Fleet(shop.fleet.servers, tmp_path, ack_wait=2, sweep_interval=0.3) as fleet:
        swept = await Workshop(fleet).install()
        await (run := await swept.start("quick", thread_id="alone")).result()
        await swept.drained()

        await _submit_and_put_off(swept, run_id=run.run_id, thread_id="alone")

        await swept.drained()


async def test_deleting_a_thread_takes_the_messages_of_its_finished_turns_so_that_none_runs_afterwards(shop):
    seq = await _submit_and_put_off(shop, run_id="put-off", thread_id="deleted")
    await shop.fleet.nats.request(f"{shop.fleet.namespace}.api.runs.admit", b'{"seq": %d}' % seq, 30)
    assert await shop.client.run("put-off").result() == "Hello"

    assert await shop.client.delete_thread("deleted") == 1

    assert await shop.client.nats.stored("invoke", seq=seq) is None


async def _submit_and_put_off(shop, **options):
    """Stores an invoke that no runtime gets for an hour, and returns its place in the queue."""
    for runtime in shop.fleet.runtimes:
        runtime.freeze()
    try:
        await eventually(lambda: _no_pull_is_open(shop))
        await shop.client.submit("agent:worker", "Hello", **options)
        inbox = await shop.fleet.nats.subscribe(shop.fleet.nats.new_inbox())
        pull = f"$JS.API.CONSUMER.MSG.NEXT.{shop.fleet.namespace}_invoke.runtimes"
        await shop.fleet.nats.publish(pull, b"1", inbox.subject)
        await (message := await inbox.next_msg(10)).nak(delay=3600)
    finally:
        for runtime in shop.fleet.runtimes:
            runtime.thaw()
    return message.metadata.sequence.stream


async def _no_pull_is_open(shop):
    return not (await shop.consumer())["num_waiting"]


async def test_a_reader_too_slow_for_its_buffer_still_gets_every_event_once(shop, monkeypatch):
    monkeypatch.setattr(feed, "CAPACITY", 3)
    run = await shop.start("quick", "gate", "quick", "keep")
    events = run.events()
    seen = [await anext(events)]

    shop.open(run)
    await eventually(lambda: shop.client.run(run.run_id).result())

    assert seen + [event async for event in events] == await shop.log(run)


async def test_joining_a_finished_run_from_any_cursor_ends_with_its_status(shop):
    run = await shop.start("quick")
    await run.result()
    log = await shop.log(run)

    for after, rest in ((log[2].id, log[3:]), (log[-1].id, []), (f"{run.run_id}.9.9", [])):
        joined = shop.client.run(run.run_id)
        assert ([event async for event in joined.events(after)], joined.status) == (rest, "completed")
    with pytest.raises(errors.InvalidRequest, match="not an event id"):
        await shop.client.read_events(run.run_id, after="yesterday")


async def test_retention_deletes_finished_runs_and_keeps_threads_and_paused_runs(servers, tmp_path):
    async with (
        Fleet(servers, tmp_path, retention=1, sweep_interval=0.3) as fleet,
        Redis.from_url(servers.redis_url) as redis,
    ):
        shop = await Workshop(fleet).install()
        keys = set(await redis.keys(f"{fleet.namespace}:*"))
        plain = await shop.start("keep", "child")
        shop.open(plain)
        await plain.result()
        await shop.client.cancel("never-sent")

        async def is_level():
            """Usage outlasts its runs on purpose, and the notes of how far indexes are built belong to no run."""
            added = set(await redis.keys(f"{fleet.namespace}:*")) - keys
            return not [key for key in added if not re.search(rb"probe|:usage(_days)?:|:traffic|_indexed:", key)]

        await eventually(is_level)
        paused, turn = await shop.start("refund"), await shop.start(thread_id="kept", run_id="daily")
        await paused.wait(), await turn.result()

        async def is_expired():
            return not (await shop.client.thread_runs("kept")).runs

        await eventually(is_expired)
        with pytest.raises(errors.NotFound, match="no run"):
            await shop.log(turn)
        assert (await paused.info()).status == "interrupted"
        await (await shop.start(thread_id="kept", run_id="daily")).result()
        assert len((await shop.client.thread_messages("kept")).messages) == 4


async def test_services_start_before_their_servers_and_refuse_a_redis_that_may_lose_data(tmp_path):
    unsafe = ["--appendonly", "no", "--maxmemory", "1gb", "--maxmemory-policy", "allkeys-lru"]
    async with (
        Servers(tmp_path / "servers", redis_options=unsafe) as servers,
        Fleet(servers, tmp_path, runtimes=0, registries=0) as fleet,
    ):
        servers.nats.kill(), servers.redis.kill()
        runtime = fleet.start("runtime")
        await eventually(lambda: "NATS at" in runtime.log)
        servers.nats.start()
        await eventually(lambda: "Redis at" in runtime.log)
        servers.redis.start()

        await eventually(lambda: "may evict our keys" in runtime.log)
        async with Redis.from_url(servers.redis_url) as redis:
            await redis.config_set("maxmemory-policy", "volatile-lru")
            await eventually(lambda: "neither an append-only file nor a replica" in runtime.log)
            await fleet.add("runtime", env={"HOTPLUG_ALLOW_UNSAFE_REDIS": "true"})
            assert "Ready" not in runtime.log
            await redis.config_set("appendonly", "yes")
        await fleet.ready(runtime)
