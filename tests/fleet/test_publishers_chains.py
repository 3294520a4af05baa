"""A `jetstream` publisher sends several events in one round trip, and still keeps them in order and once each."""

import asyncio
from datetime import timedelta
from secrets import token_hex

import pytest

from hotplug.nats.connection import JetStreamError, NatsConnection
from hotplug.plugins.publishers.jetstream import JetStreamPublisher, JetStreamSpec
from hotplug.types.settings import Settings
from tests.plugins.publishers.support import in_stream, made_up


@pytest.fixture
async def nats(servers):
    yield (nats := await NatsConnection.open(Settings(nats_url=servers.nats_url), "test"))
    await nats.aclose()


@pytest.fixture
def stream():
    return f"chain-{token_hex(4)}"


async def opened(nats, stream, **entry):
    publisher = JetStreamPublisher(JetStreamSpec(stream=stream, subject=stream, **entry), "audit", nats)
    await publisher.open()
    return publisher


async def stored(nats, stream):
    return [event["id"] for event in await in_stream(nats.driver, stream)]


def ids(events):
    return [event.id for event in events]


async def test_a_batch_takes_one_round_trip(nats, stream):
    publisher, events = await opened(nats, stream), [made_up() for _ in range(20)]
    before = nats.driver.stats["in_msgs"]

    await publisher.publish(events)

    assert nats.driver.stats["in_msgs"] == before + 1
    assert await stored(nats, stream) == ids(events)


async def test_an_event_of_a_later_run_with_the_same_id_is_no_duplicate(nats, stream):
    publisher, event = await opened(nats, stream), made_up()

    for each in (event, event, event.replace(time=event.time + timedelta(milliseconds=1))):
        await publisher.publish([each])

    assert await stored(nats, stream) == [event.id] * 2


async def test_no_event_overtakes_one_that_a_full_stream_turned_away(nats, stream):
    events = [made_up(), made_up(text="long " * 2000), made_up(), made_up()]

    with pytest.raises(JetStreamError, match="maximum bytes"):
        await (await opened(nats, stream, retention="workqueue", max_bytes=8000)).publish(events)
    assert await stored(nats, stream) == ids(events[:1])

    await (await opened(nats, stream, retention="workqueue")).publish(events)
    assert await stored(nats, stream) == ids(events)


async def test_a_batch_that_is_sent_again_after_anothers_event_is_stored_once(nats, stream):
    publisher, events, other = await opened(nats, stream), [made_up() for _ in range(6)], made_up()

    for batch in (events[:3], [other], events):
        await publisher.publish(batch)

    assert await stored(nats, stream) == ids([*events[:3], other, *events[3:]])


async def test_two_replicas_that_write_at_once_keep_each_runs_order(nats, stream, servers):
    second = await NatsConnection.open(Settings(nats_url=servers.nats_url), "test")
    publishers = [await opened(each, stream) for each in (nats, second)]
    runs = [[made_up() for _ in range(80)] for _ in range(4)]

    await asyncio.gather(*(publishers[index % 2].publish(run) for index, run in enumerate(runs)))
    await second.aclose()

    found = await stored(nats, stream)
    assert [[each for each in found if each in run] for run in map(ids, runs)] == list(map(ids, runs))
