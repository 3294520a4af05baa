"""The events that publishers' targets refused for good, kept for an operator to look at."""

from datetime import datetime

from hotplug.nats.connection import NatsConnection
from hotplug.nats.jetstream import stream_info
from hotplug.nats.streams import ensure_own_stream, nanoseconds
from hotplug.types.base import Record

REFUSED = "refused"
"""The stream of `RefusedEvent`s, with a subject for each publisher. The first refusal creates it."""


class RefusedEvent(Record):
    """An event that a publisher's target refused for good."""

    publisher: str
    event_id: str
    kind: str
    time: datetime
    reason: str


async def keep(nats: NatsConnection, refused: RefusedEvent) -> None:
    limits = {"max_age": nanoseconds(nats.settings.retention), "max_msgs": 1_000_000}
    await ensure_own_stream(nats, REFUSED, limits)
    headers = {"Nats-Msg-Id": f"{refused.publisher}.{refused.event_id}"}
    await nats.store(nats.names.subject(f"{REFUSED}.{refused.publisher}"), refused.encode(), headers)


async def kept(nats: NatsConnection, publisher: str) -> tuple[int, RefusedEvent | None]:
    """How many of a publisher's refusals are kept, and the last."""
    subject = nats.names.subject(f"{REFUSED}.{publisher}")
    info = await stream_info(nats, nats.names.stream(REFUSED), {"subjects_filter": subject})
    count = (info["state"].get("subjects") or {}).get(subject, 0) if info else 0
    last = await nats.stored(REFUSED, last_by_subj=subject) if count else None
    return count, RefusedEvent.model_validate_json(last.data) if last else None
