"""Full is not stuck: a fleet on a Redis and a JetStream that are small enough to fill."""

import os

import pytest
from redis.asyncio import Redis

from hotplug import errors
from hotplug.nats import jetstream, queue
from hotplug.stores.jetstream import JetStreamArtifacts
from hotplug.stores.redis.keys import Keys
from hotplug.types.runs import Invoke
from tests.harness import Fleet, Servers, eventually
from tests.harness.full_store import RunsInFlight, shortages
from tests.harness.workshop import Workshop

MEGABYTE = 2**20


@pytest.fixture(scope="module")
async def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("full")
    (conf := folder / "nats.conf").write_text("jetstream { max_file_store: 32MB }")
    async with (
        Servers(folder / "servers", nats_options=["-c", str(conf)]) as servers,
        Fleet(servers, folder, ack_wait=2, max_takeovers=1) as fleet,
    ):
        yield await Workshop(fleet).install()


async def test_on_a_full_redis_runs_in_flight_end_and_cancel_and_delete_work(shop):
    client = shop.client
    done = await shop.start("keep", thread_id="done")
    runs = await RunsInFlight.start(shop)
    await done.result()

    async with Redis.from_url(shop.fleet.servers.redis_url) as redis:
        await redis.config_set("maxmemory", 1)
        try:
            assert "Redis is 100% full" in await eventually(lambda: shortages(shop))
            await runs.check_that_all_end()
            new = await shop.start("quick")
            assert await client.delete_thread("done") == await client.delete_run(runs.paused.run_id) == 1
            assert len((await client.runs()).runs) == 3
            assert all(replica.ready for replica in (await client.status()).replicas)
            assert shop.done(new) == []
        finally:
            await redis.config_set("maxmemory", 0)

    assert await new.result() == "v1"
    assert shop.done(runs.working) == ["gate"]


async def test_artifacts_leave_jetstream_room_for_the_queue_and_for_deletes(shop):
    store = JetStreamArtifacts(shop.client.nats, "artifacts")

    async def fill():
        for number in range(32):
            await store.put("thread:large", str(number), os.urandom(MEGABYTE))

    with pytest.raises(errors.LimitExceeded, match="too full"):
        await fill()

    assert len(await store.names("thread:large")) in range(20, 25)
    assert "JetStream" in (await shop.fleet.cli("status")).stdout
    assert await (await shop.start("quick")).result() == "v1"
    await shop.client.delete_thread("large")
    assert await shortages(shop) == ""
    assert await (await shop.start("keep")).result() == "1"


async def test_a_deleted_thread_leaves_its_text_in_no_dead_letter_and_no_key(shop):
    client = shop.client
    options = {"thread_id": "private", "user": "ada", "context": {"token": "hunter2-hunter2"}}
    kept = await client.invoke("agent:nobody", "another text")
    await kept.wait()
    run = await client.submit("agent:nobody", "my diary", **options)
    await (await client.invoke("worker", "my diary", **options)).result()
    await shop.drained()
    letter = (await client.dead_letters())[0]
    assert ("my diary" in letter.body, "hunter2" in letter.body) == (True, False)

    assert await client.delete_thread("private", user="ada") == 2

    assert [each.run_id for each in await client.dead_letters()] == [kept.run_id]
    with pytest.raises(errors.NotFound, match="was deleted"):
        await run.result()
    async with Redis.from_url(shop.fleet.servers.redis_url) as redis:
        record = await redis.hgetall((await redis.keys(f"*:run:*{run.run_id}"))[0])
        assert not any(word in value for value in record.values() for word in (b"diary", b"hunter2", b"private"))
    assert (await shop.fleet.cli("delete", kept.run_id)).returncode == 0
    assert await client.dead_letters() == []


async def test_a_large_invoke_that_is_given_back_again_and_again_still_runs(shop):
    async def is_often_redelivered():
        consumer = await jetstream.consumer_info(shop.client.nats, "invoke", "runtimes")
        return consumer["delivered"]["consumer_seq"] > before + 3

    text = "x" * 2 * MEGABYTE
    before = (await jetstream.consumer_info(shop.client.nats, "invoke", "runtimes"))["delivered"]["consumer_seq"]
    async with Redis.from_url(shop.fleet.servers.redis_url) as redis:
        await redis.set(key := Keys(shop.fleet.namespace).run("large"), "Not a record, so storing one fails.")
        await queue.send(shop.client.nats, "agent:worker", Invoke(input=text), "large", patience=5)
        await eventually(is_often_redelivered)
        await redis.delete(key)
    await eventually(lambda: shop.client.get_run("large"))
    assert await shop.client.run("large").result() == text
    await shop.client.delete_run("large")


async def test_waiting_invokes_are_refused_before_they_fill_jetstream(shop):
    client, runs = shop.client, []

    async def queue_is_shut():
        stream = await jetstream.stream_info(client.nats, client.nats.names.stream("invoke"))
        return stream["config"]["max_msg_size"] > 0

    async def queue_is_open():
        return not await queue_is_shut()

    await shop.fleet.runtimes[0].stop()
    while (await client.nats.jetstream("INFO"))["storage"] < 26 * MEGABYTE:
        runs.append(await client.submit("agent:worker", [["quick"]], context="x" * 2 * MEGABYTE))
    await eventually(queue_is_shut)
    for size in (1, 2 * MEGABYTE):
        with pytest.raises(errors.LimitExceeded, match="queue is full"):
            await client.submit("agent:worker", "x" * size)

    await shop.fleet.add("runtime")
    assert {await run.result() for run in runs} == {"v1"}
    await eventually(queue_is_open)
    assert await (await shop.start("quick")).result() == "v1"
