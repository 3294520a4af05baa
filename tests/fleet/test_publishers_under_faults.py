"""Promise 7 for publishers, through kills, freezes and outages.

`HOTPLUG_TEST_OUTAGE` is how many seconds the targets stay down.
"""

import asyncio
import os
from time import monotonic

import pytest
from redis.asyncio import Redis

from tests.harness import Fleet, Servers, eventually
from tests.plugins.publishers.support import SECRET, Receiver, first_of_each, in_redis, in_stream, logged, of_run

OUTAGE = float(os.environ.get("HOTPLUG_TEST_OUTAGE", "3"))
AGENT = {
    "chat_providers": {"default": {"type": "scripted", "replies": ["one two three four five six"], "delay": 0.05}},
    "agents": {"counter": {}},
}


@pytest.fixture(scope="module")
async def own_servers(tmp_path_factory):
    async with Servers(tmp_path_factory.mktemp("servers")) as servers:
        yield servers


@pytest.fixture(scope="module")
async def fleet(own_servers, tmp_path_factory):
    env = {"HOOK_SECRET": SECRET}
    async with Fleet(own_servers, tmp_path_factory.mktemp("fleet"), publishers=2, ack_wait=2, env=env) as fleet:
        yield fleet


@pytest.fixture
async def receiver():
    async with Receiver() as receiver:
        yield receiver


async def only(fleet, **entries):
    await fleet.apply(AGENT | {"event_publishers": entries}, prune=True)


def webhook(receiver):
    return {"type": "webhook", "url": receiver.url, "secret": "${HOOK_SECRET}"}


def jetstream(stream):
    return {"type": "jetstream", "stream": stream, "subject": stream}


async def start(fleet, runs=5):
    return [await fleet.client.invoke("counter", "Count.") for _ in range(runs)]


async def drained(fleet, *names):
    async def idle():
        status = await fleet.client.status()
        return not (status.queued or status.in_flight or any(status.publishers[name]["lag"] for name in names))

    await eventually(idle)


async def assert_whole(fleet, runs, events):
    for run in runs:
        assert of_run(events, run.run_id) == await logged(fleet.client, run.run_id)


async def restart_the_dead(fleet):
    for service in fleet.services:
        if not service.alive:
            service.start()
    await fleet.ready(*fleet.services)


async def test_each_target_gets_everything_through_kills_and_an_outage_that_delays_no_other(fleet, receiver, tmp_path):
    async with Servers(tmp_path) as elsewhere, Redis.from_url(elsewhere.redis_url) as redis:
        copy = {"type": "redis_stream", "stream": "events", "url": elsewhere.redis_url}
        await only(fleet, audit=jetstream("outage"), hook=webhook(receiver), copy=copy)
        runs = await start(fleet)
        await eventually(lambda: of_run(receiver.accepted, runs[0].run_id))

        await receiver.stop()
        elsewhere.redis.kill()
        ends, victims = monotonic() + OUTAGE, fleet.live("publisher")
        while monotonic() < ends:
            runs += await start(fleet)
            victims[0].kill()
            victims.reverse()
            await drained(fleet, "audit")
            await restart_the_dead(fleet)

        await assert_whole(fleet, runs, await in_stream(fleet.nats, "outage"))
        facts = (await fleet.client.status()).publishers
        assert facts["hook"]["lag"] >= len(runs) - 5 <= facts["copy"]["lag"]

        await receiver.start()
        elsewhere.redis.start()
        await drained(fleet, "hook", "copy")

        await assert_whole(fleet, runs, first_of_each(receiver.accepted))
        await assert_whole(fleet, runs, first_of_each(await in_redis(redis, "events")))


async def test_a_frozen_replicas_runs_are_taken_over_and_its_thaw_repeats_nothing_in_jetstream(fleet, receiver):
    await only(fleet, frozen=jetstream("frozen"), hook=webhook(receiver))
    runs = await start(fleet, 20)
    await eventually(lambda: of_run(receiver.accepted, runs[0].run_id))

    (sleeper := fleet.live("publisher")[0]).freeze()
    try:
        await drained(fleet, "frozen", "hook")
    finally:
        sleeper.thaw()
    await fleet.ready(sleeper)
    runs += await start(fleet)
    await drained(fleet, "frozen", "hook")

    await assert_whole(fleet, runs, await in_stream(fleet.nats, "frozen"))
    await assert_whole(fleet, runs, first_of_each(receiver.accepted))


async def test_refusals_and_waiting_events_outlive_every_replica(fleet, receiver):
    hang = asyncio.Event().wait
    receiver.answer = lambda event: {"run.started": lambda: 422, "run.completed": hang}.get(
        event["kind"], lambda: 200
    )()
    await only(fleet, picky=webhook(receiver))
    (run,) = await start(fleet, 1)
    await eventually(lambda: any(event["kind"] == "agent.completed" for event in receiver.accepted))

    first, second = fleet.live("publisher")
    first.kill()
    assert await second.stop() == 0
    receiver.answer = lambda event: 422 if event["kind"] == "run.started" else 200
    await restart_the_dead(fleet)
    await drained(fleet, "picky")

    facts = (await fleet.client.status()).publishers["picky"]
    assert (facts["refused"], facts["last_refusal"]) == (
        1,
        f"{run.run_id}.1.1 (run.started): The endpoint answered 422.",
    )
    assert of_run(first_of_each(receiver.accepted), run.run_id) == (await logged(fleet.client, run.run_id))[1:]


async def test_a_stream_gets_each_event_once_through_crashes_of_nats_and_redis(fleet, own_servers):
    await only(fleet, crashed=jetstream("crashed"))
    runs = await start(fleet, 10)
    await eventually(lambda: in_stream(fleet.nats, "crashed"))

    for server in (own_servers.nats, own_servers.redis):
        server.kill()
        server.start()
    for run in runs:
        await run.result()
    await eventually(lambda: fleet.nats.is_connected)
    await drained(fleet, "crashed")

    await assert_whole(fleet, runs, await in_stream(fleet.nats, "crashed"))


async def test_notices_that_nats_confirmed_and_dropped_as_it_stopped_are_sent_again(fleet, own_servers):
    await only(fleet, dropped=jetstream("dropped"))
    await asyncio.gather(*(each.stop() for each in fleet.live("publisher")))
    (run,) = await start(fleet, 1)
    await run.result()
    await drained(fleet)

    await fleet.client.nats.jetstream(f"STREAM.PURGE.{fleet.namespace}_outbox")
    await own_servers.nats.stop()
    own_servers.nats.start()
    await restart_the_dead(fleet)

    await eventually(lambda: fleet.nats.is_connected)

    async def ended():
        events = of_run(await in_stream(fleet.nats, "dropped"), run.run_id)
        return events and events[-1]["kind"] == "run.completed"

    await eventually(ended)
    await assert_whole(fleet, [run], await in_stream(fleet.nats, "dropped"))
