"""A body too large for one message travels by reference: its parts go into a stream, and `{"$ref", "parts"}` stands in.

Unlike a read from the object store, fetching one creates no consumer, and a caller needs no JetStream permission.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import datetime
from functools import partial
from secrets import token_hex
from typing import Annotated, Literal, TypeAlias

from pydantic import Field, ValidationError

from hotplug.nats import jetstream
from hotplug.nats.connection import JetStreamError, NatsConnection, retry
from hotplug.types.base import Record, encode, utc_now
from hotplug.types.errors import LimitExceeded, NotFound, Unavailable

Shelf: TypeAlias = Literal["input", "transfer", "code"]
"""The stream that holds the parts: for a week, for five minutes, or for good."""
TRANSFER_SECONDS = 5
"""The time that a large request or reply is given to be read, before `clear_transfers` removes it."""
_SHUT = 10054
"""The message is larger than its stream allows."""


class Reference(Record):
    """Sent in place of a body that is too large for one message. It names the stored parts of that body."""

    name: Annotated[str, Field(alias="$ref", pattern=r"^[A-Za-z0-9_-]{1,64}$")]
    parts: Annotated[int, Field(ge=1)]

    @classmethod
    def within(cls, body: bytes) -> "Reference | None":
        if len(body) < 400 and b'"$ref"' in body:
            with suppress(ValidationError):
                return cls.model_validate_json(body)
        return None


async def store(nats: NatsConnection, subject: str, data: bytes, headers: dict[str, str] | None = None) -> int:
    """Like `nats.store`, for the streams that the registry shuts while waiting invokes fill JetStream."""
    try:
        return await nats.store(subject, data, headers)
    except JetStreamError as error:
        if error.number == _SHUT:
            raise LimitExceeded(
                "The queue is full, as JetStream is short of storage. Wait, add runtimes, or give NATS more storage."
            ) from None
        raise


async def pack(nats: NatsConnection, shelf: Shelf, data: bytes, **beside: str) -> bytes:
    """`data` if it fits a message; otherwise a reference to it, with the `beside` keys."""
    if len(data) <= (room := nats.room):
        return data
    name = token_hex(16)
    starts = range(0, len(data), room)
    reference = encode({"$ref": name, "parts": len(starts), **beside})
    try:
        for index, start in enumerate(starts):
            subject = nats.names.subject(f"{shelf}.{name}.{index}")
            await retry(partial(store, nats, subject, data[start : start + room]), 10)
    except LimitExceeded:
        await withdraw(nats, shelf, reference)
        raise
    return reference


async def withdraw(nats: NatsConnection, shelf: Shelf, body: bytes) -> None:
    """Empties the parts of an invoke that was refused. A caller may delete nothing, but a subject keeps one message."""
    if reference := Reference.within(body):
        with suppress(Unavailable):  # The registry removes them later.
            for index in range(reference.parts):
                await nats.store(nats.names.subject(f"{shelf}.{reference.name}.{index}"), b"")


async def part(nats: NatsConnection, shelf: Shelf, name: str, index: int) -> bytes:
    if found := await nats.stored(shelf, last_by_subj=nats.names.subject(f"{shelf}.{name}.{index}")):
        return found.data
    raise NotFound(f"Part {index} of the body {name} is not stored. It has expired, or was never sent.")


async def gather(body: bytes, fetch: Callable[[str, int], Awaitable[bytes]], limit: int | None = None) -> bytes:
    """`body`, or what it refers to."""
    if (reference := Reference.within(body)) is None:
        return body
    data = bytearray()
    for index in range(reference.parts):
        data += await fetch(reference.name, index)
        if limit and len(data) > limit:
            raise LimitExceeded(f"The body is over {limit:,} bytes, the most that max_value_bytes allows for.")
    return bytes(data)


async def unpack(nats: NatsConnection, shelf: Shelf, body: bytes, limit: int | None = None) -> bytes:
    return await gather(body, partial(part, nats, shelf), limit)


async def discard(nats: NatsConnection, shelf: Shelf, body: bytes) -> None:
    if reference := Reference.within(body):
        with suppress(Unavailable):  # It expires anyway.
            await jetstream.purge(nats, shelf, nats.names.subject(f"{shelf}.{reference.name}.*"))


async def clear_transfers(nats: NatsConnection) -> None:
    """Removes the parts of all large requests and replies so far, since nothing says whose they are."""
    state = await jetstream.stream_state(nats, "transfer")
    if state["messages"]:
        age = (utc_now() - datetime.fromisoformat(state["last_ts"])).total_seconds()
        await asyncio.sleep(TRANSFER_SECONDS - max(age, 0))
        await nats.jetstream(f"STREAM.PURGE.{nats.names.stream('transfer')}", {"seq": state["last_seq"] + 1})
