"""A body too large for one message travels by reference: its parts go into a stream, and `{"$ref", "parts"}` stands in.

Unlike a read from the object store, fetching one creates no consumer, and a caller needs no JetStream permission.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from secrets import token_hex
from typing import Annotated, Literal, TypeAlias

from pydantic import Field, ValidationError

from hotplug.data.base import Record, encode
from hotplug.data.errors import LimitExceeded, NotFound, Unavailable
from hotplug.transport import jetstream
from hotplug.transport.wire import Wire, patiently

Shelf: TypeAlias = Literal["input", "transfer", "code"]
"""The stream that holds the parts: for a week, for five minutes, or for good."""


class Reference(Record):
    name: Annotated[str, Field(alias="$ref", pattern=r"^[A-Za-z0-9_-]{1,64}$")]
    parts: Annotated[int, Field(ge=1)]

    @classmethod
    def within(cls, body: bytes) -> "Reference | None":
        if len(body) < 400 and b'"$ref"' in body:
            with suppress(ValidationError):
                return cls.model_validate_json(body)
        return None


async def pack(wire: Wire, shelf: Shelf, data: bytes, **beside: str) -> bytes:
    """`data` if it fits a message; otherwise a reference to it, with the `beside` keys."""
    if len(data) <= (room := wire.room):
        return data
    name, starts = token_hex(16), range(0, len(data), room)
    for index, start in enumerate(starts):
        subject = wire.names.subject(f"{shelf}.{name}.{index}")
        await patiently(partial(wire.store, subject, data[start : start + room]), 10)
    return encode({"$ref": name, "parts": len(starts), **beside})


async def part(wire: Wire, shelf: Shelf, name: str, index: int) -> bytes:
    if found := await wire.stored(shelf, last_by_subj=wire.names.subject(f"{shelf}.{name}.{index}")):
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


async def unpack(wire: Wire, shelf: Shelf, body: bytes, limit: int | None = None) -> bytes:
    return await gather(body, partial(part, wire, shelf), limit)


async def discard(wire: Wire, shelf: Shelf, body: bytes) -> None:
    if reference := Reference.within(body):
        with suppress(Unavailable):  # It expires anyway.
            await jetstream.purge(wire, shelf, wire.names.subject(f"{shelf}.{reference.name}.*"))
