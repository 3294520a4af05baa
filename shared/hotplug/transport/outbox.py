"""Tells the publishers that there is more to publish. Each has a durable consumer here, named after its entry."""

from collections.abc import Collection, Sequence

from hotplug.data.events import Event
from hotplug.data.ids import NO_RUN, kind_of, name_of
from hotplug.data.revisions import Entries
from hotplug.transport.streams import ensure_consumer, nanoseconds
from hotplug.transport.wire import Wire

LOG_GREW = "outbox.log"
"""Its body is a root run's id."""
OUTSIDE = "outbox.event"
"""Its body is an event that belongs to no run, and so is in no log."""
BY_REFERENCE = {"$ref": "runs.events"}
"""The payload of a live event that is too large for a message. The log has the real one."""


def publishers(entries: Entries) -> list[str]:
    return [name_of(component) for component in entries if kind_of(component) == "event_publisher"]


def fitted(event: Event, line: bytes, room: int) -> bytes:
    return line if len(line) <= room else event.model_copy(update={"payload": BY_REFERENCE}).encode()


async def notify(wire: Wire, run_id: str) -> None:
    await wire.store(wire.names.subject(LOG_GREW), run_id.encode())


async def announce(wire: Wire, events: Sequence[Event]) -> None:
    """Publishes events that belong to no run, each once the outbox has it."""
    for event in events:
        line = fitted(event, event.encode(), wire.room)
        await wire.store(wire.names.subject(OUTSIDE), line)
        await wire.publish(wire.names.events(NO_RUN, event.kind), line)


async def open_consumers(wire: Wire, names: Collection[str]) -> None:
    for name in names:
        await ensure_consumer(wire, "outbox", name, ack_wait=nanoseconds(wire.settings.ack_wait), max_ack_pending=-1)


async def consumers(wire: Wire) -> list[str]:
    return list((await wire.jetstream(f"CONSUMER.NAMES.{wire.names.stream('outbox')}", {}))["consumers"] or ())


async def close_consumer(wire: Wire, name: str) -> None:
    await wire.jetstream(f"CONSUMER.DELETE.{wire.names.stream('outbox')}.{name}")
