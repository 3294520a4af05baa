"""The events that publishers' targets refused for good, kept for an operator to look at."""

from datetime import datetime

from hotplug.data.base import Record
from hotplug.transport.jetstream import stream_info
from hotplug.transport.streams import ensure_own_stream, nanoseconds
from hotplug.transport.wire import Wire

REFUSED = "refused"
"""The stream of `RefusedEvent`s, with a subject for each publisher. The first refusal creates it."""


class RefusedEvent(Record):
    """An event that a publisher's target refused for good."""

    publisher: str
    event_id: str
    kind: str
    time: datetime
    reason: str


async def keep(wire: Wire, refused: RefusedEvent) -> None:
    limits = {"max_age": nanoseconds(wire.settings.retention), "max_msgs": 1_000_000}
    await ensure_own_stream(wire, REFUSED, limits)
    headers = {"Nats-Msg-Id": f"{refused.publisher}.{refused.event_id}"}
    await wire.store(wire.names.subject(f"{REFUSED}.{refused.publisher}"), refused.encode(), headers)


async def kept(wire: Wire, publisher: str) -> tuple[int, RefusedEvent | None]:
    """How many of a publisher's refusals are kept, and the last."""
    subject = wire.names.subject(f"{REFUSED}.{publisher}")
    info = await stream_info(wire, wire.names.stream(REFUSED), {"subjects_filter": subject})
    count = (info["state"].get("subjects") or {}).get(subject, 0) if info else 0
    last = await wire.stored(REFUSED, last_by_subj=subject) if count else None
    return count, RefusedEvent.model_validate_json(last.data) if last else None
