"""The scheduler in a fleet: order, the backlog, owners, and invokes that arrive in odd circumstances."""

import asyncio
import json
import tracemalloc

import pytest
from redis.asyncio import Redis

from hotplug import errors
from hotplug.stores.redis.keys import Keys
from hotplug.types.parsing import read_object
from tests.harness import Fleet, eventually
from tests.harness.workshop import Workshop


@pytest.fixture(scope="module")
async def shop(servers, tmp_path_factory):
    async with Fleet(servers, tmp_path_factory.mktemp("fleet"), slots=1, sweep_interval=0.5) as fleet:
        yield await Workshop(fleet).install()


async def counts(shop):
    status = await shop.client.status()
    return status.queued, status.in_flight, status.waiting


async def reaches(shop, *wanted):
    async def has_them():
        return await counts(shop) == wanted

    await eventually(has_them, f"the counts {wanted}")


async def test_a_chat_behind_a_batch_takes_the_next_slot_and_status_shows_the_backlog(shop):
    gate = await shop.start("gate")
    await shop.at_gate(gate)
    for number in range(100):
        await shop.client.submit("worker", "Hello", run_id=f"batch{number}", priority=4 if number == 0 else None)
    parked = await shop.client.submit("worker", "Hello", delay="3d")
    chat = await shop.client.invoke("child", "Hello")
    await reaches(shop, 101, 1, 1)

    shop.open(gate)
    await shop.client.run("batch0").result()

    async def start_of(run_id):
        return (await shop.client.read_events(run_id)).events[0].time

    assert await start_of(chat.run_id) < await start_of("batch2")
    assert await start_of("batch99") < await start_of("batch0")
    assert (await parked.cancel()).status == "cancelled"
    await reaches(shop, 0, 0, 0)


async def test_a_flushed_scheduler_is_rebuilt_and_no_turn_overtakes_another(shop):
    first = await shop.start("gate", thread_id="flushed")
    await shop.at_gate(first)
    second = await shop.start("quick", thread_id="flushed")
    parked = await shop.client.submit("worker", "Hello", delay="3d")
    await reaches(shop, 1, 1, 1)

    async with Redis.from_url(shop.fleet.servers.redis_url) as redis:
        await redis.delete(*Keys(shop.fleet.namespace).scheduler)
    third = await shop.start("quick", thread_id="flushed", priority=1)
    await eventually(third.info)
    await reaches(shop, 2, 1, 1)
    shop.open(first)
    await third.result()

    logs = [await shop.log(run) for run in (first, second, third)]
    assert logs[0][-1].time <= logs[1][0].time <= logs[1][-1].time <= logs[2][0].time
    assert shop.done(first) == ["gate"]
    await parked.cancel()


async def test_owners_have_threads_of_their_own_through_the_client_and_the_command(shop):
    await (await shop.client.invoke("worker", "Mine", thread_id="t1", tenant="acme", user="a")).result()
    await shop.fleet.cli("invoke", "worker", "Yours", "--thread", "t1", "--tenant", "acme", "--user", "b")

    (run,) = (await shop.client.thread_runs("t1", tenant="acme", user="b")).runs
    mine = await shop.fleet.cli("threads", "messages", "t1", "--tenant", "acme", "--user", "a")

    assert (run.tenant, run.user) == ("acme", "b")
    assert ("Mine" in mine.stdout, "Yours" in mine.stdout) == (True, False)
    assert (await shop.client.thread_messages("t1")).messages == []


async def test_a_run_is_as_old_as_nats_says_so_that_no_replicas_clock_reorders_a_thread(shop):
    shop.fleet.runtimes[0].freeze()
    try:
        run = await shop.client.submit("agent:worker", "Hello", thread_id="aged")
        stored = await shop.client.nats.stored("invoke", last_by_subj=f"{shop.fleet.namespace}.invoke.*.*.aged")
    finally:
        shop.fleet.runtimes[0].thaw()

    assert (await run.wait()).created.isoformat()[:26] == stored.time.removesuffix("Z").ljust(26, "0")[:26]


async def test_runs_admit_names_the_run_of_a_message_that_has_left_the_queue(shop):
    prefix = shop.fleet.namespace
    stored = json.loads((await shop.fleet.nats.request(f"{prefix}.invoke.agent.worker", b'{"input": "x"}', 10)).data)
    await shop.drained()

    reply = await shop.fleet.nats.request(f"{prefix}.api.runs.admit", b'{"seq": %d}' % stored["seq"], 10)

    assert json.loads(reply.data)["output"] == "x"


async def test_json_that_would_swell_in_memory_is_refused_before_it_is_read(shop):
    body = b'{"input": [' + b"[[[[]]]]," * 3_400_000 + b"0]}"
    prefix, starts = shop.fleet.namespace, range(0, len(body), 10**6)
    for index, start in enumerate(starts):
        await shop.fleet.nats.request(f"{prefix}.input.swells.{index}", body[start : start + 10**6], 10)
    reference = {"$ref": "swells", "parts": len(starts), "run_id": "swells"}
    await shop.fleet.nats.request(f"{prefix}.invoke.agent.worker", json.dumps(reference).encode(), 10)

    error = (await eventually(lambda: shop.client.run("swells").wait())).error

    assert (error.code, "lists, objects and values" in error.message) == ("limit_exceeded", True)
    tracemalloc.start()
    with pytest.raises(errors.LimitExceeded):
        read_object(body)
    assert tracemalloc.get_traced_memory()[1] < 2 * len(body)
    tracemalloc.stop()
    assert len(read_object(json.dumps({"input": '"[[[[]]]],\\' * 2_000_000}).encode())["input"]) == 22_000_000


async def test_with_no_runtime_up_a_bare_name_a_taken_id_and_a_deadly_invoke_each_end_rightly(servers, tmp_path):
    async with Fleet(servers, tmp_path, max_takeovers=1) as fleet:
        graph = {"nodes": {"say": {"agent": "echo", "input": "Hi"}}, "output": "=say"}
        model = {"type": "scripted", "replies": ["Hello"]}
        await fleet.apply({"chat_providers": {"default": model}, "agents": {"echo": {}}, "graphs": {"flow": graph}})
        await fleet.runtimes[0].stop()
        deadly = await fleet.client.submit("agent:echo", "x" * 2**21)
        inbox = await fleet.nats.subscribe(fleet.nats.new_inbox())
        for _ in range(2):  # As if it had killed two runtimes.
            await fleet.nats.publish(
                f"$JS.API.CONSUMER.MSG.NEXT.{fleet.namespace}_invoke.runtimes", b"1", inbox.subject
            )
            await (await inbox.next_msg(10)).nak()
        first = await fleet.client.invoke("flow", None, run_id="taken", thread_id="t")
        second = await fleet.client.invoke("echo", "Hi", run_id="taken", thread_id="t", user="stranger")

        await fleet.add("runtime")

        assert (await first.result(), (await first.info()).component) == ("Hello", "graph:flow")
        with pytest.raises(errors.Conflict):
            await asyncio.wait_for(anext(second.events()), 30)
        with pytest.raises(errors.Conflict):
            await second.result()
        with pytest.raises(errors.LimitExceeded, match="delivered 3 times"):
            await deadly.result()
