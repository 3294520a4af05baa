"""Tells the publishers that there is more to publish. Each has a durable consumer here, named after its entry."""

from collections.abc import Collection, Sequence

from hotplug.nats.connection import NatsConnection
from hotplug.nats.streams import ensure_consumer, nanoseconds
from hotplug.types.base import Record
from hotplug.types.events import Event
from hotplug.types.ids import NO_RUN, kind_of, name_of
from hotplug.types.revisions import Entries

LOG_GREW = "outbox.log"
"""Its body is a root run's id."""
OUTSIDE = "outbox.event"
"""Its body is an event that belongs to no run, and so is in no log."""
BY_REFERENCE = {"$ref": "runs.events"}
"""The payload of a live event that is too large for a message. The log has the real one."""
HAND_ON = "notices"
"""Gives a publisher replica `Notices` of the runs that are its to deliver."""
IN_HAND = 2048
"""How many notices of one publisher the replicas hold between them. The rest wait in the stream."""


class Notice(Record):
    """A message of the outbox, as one publisher's consumer gave it."""

    seq: int
    ack: str
    """The subject on which it is acknowledged."""
    run_id: str
    event: Event | None = None
    """One that belongs to no run."""


class Notices(Record):
    publisher: str
    notices: list[Notice]


def publishers(entries: Entries) -> list[str]:
    return [name_of(component) for component in entries if kind_of(component) == "event_publisher"]


def by_reference(event: Event) -> Event:
    return event.replace(payload=BY_REFERENCE)


def fitted(event: Event, line: bytes, room: int) -> bytes:
    return line if len(line) <= room else by_reference(event).encode()


async def notify(nats: NatsConnection, run_id: str) -> None:
    await nats.store(nats.names.subject(LOG_GREW), run_id.encode())


async def announce(nats: NatsConnection, events: Sequence[Event]) -> None:
    """Publishes events that belong to no run, each once the outbox has it."""
    for event in events:
        line = fitted(event, event.encode(), nats.room)
        await nats.store(nats.names.subject(OUTSIDE), line)
        await nats.publish(nats.names.events(NO_RUN, event.kind), line)


async def open_consumers(nats: NatsConnection, names: Collection[str]) -> None:
    ack_wait = nanoseconds(nats.settings.ack_wait)
    for name in names:
        await ensure_consumer(nats, "outbox", name, ack_wait=ack_wait, max_ack_pending=IN_HAND)


async def consumers(nats: NatsConnection) -> list[str]:
    return list((await nats.jetstream(f"CONSUMER.NAMES.{nats.names.stream('outbox')}", {}))["consumers"] or ())


async def close_consumer(nats: NatsConnection, name: str) -> None:
    await nats.jetstream(f"CONSUMER.DELETE.{nats.names.stream('outbox')}.{name}")
