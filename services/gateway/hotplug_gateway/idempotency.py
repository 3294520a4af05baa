"""Idempotency keys. Every gateway derives the same id from a key, and NATS remembers the body that it came with."""

import json
from collections.abc import Awaitable, Callable
from hashlib import sha256
from typing import TypeVar

from pydantic import BaseModel

from hotplug.nats.connection import NatsConnection, NoResponders, retry
from hotplug.nats.jetstream import store_once
from hotplug.nats.streams import ensure_own_stream, nanoseconds
from hotplug.types.base import Json, encode
from hotplug.types.runs import Owner
from hotplug_gateway.problems import KeyReused

T = TypeVar("T")

STREAM = "idempotency"
REMEMBERED_KEYS = 1_000_000


def keyed_id(key: str | None, *scope: Json) -> str | None:
    """The run id or change id that a key stands for."""
    return "k" + sha256(encode([key, *scope])).hexdigest()[:32] if key else None


def digest_of(body: BaseModel) -> bytes:
    return sha256(json.dumps(body.model_dump(mode="json"), sort_keys=True).encode()).digest()


def within(owner: Owner) -> list[Owner]:
    """The part of a key's scope that makes it count within its owner. There is none for a run without one."""
    return [owner] if any(owner.values()) else []


async def claim(nats: NatsConnection, key: str | None, body: BaseModel, *scope: Json) -> str | None:
    """The key's id. Refuses a key that came with another body before: its sender would get an answer to that one."""
    if claimed := keyed_id(key, *scope):
        digest = digest_of(body)
        if await first_value(nats, claimed, digest) != digest:
            raise KeyReused("This Idempotency-Key came with another body before. Give each request a key of its own.")
    return claimed


async def first_value(nats: NatsConnection, name: str, value: bytes) -> bytes:
    """The value that any gateway first offered under that name, which may be this one."""
    subject = nats.names.subject(f"{STREAM}.{name}")
    return await write_to_stream(nats, lambda: store_once(nats, STREAM, subject, value))


async def write_to_stream(nats: NatsConnection, write: Callable[[], Awaitable[T]]) -> T:
    """The first write makes the stream, and is then tried again."""

    async def write_or_make_stream() -> T:
        try:
            return await write()
        except NoResponders:
            limits = {"max_age": nanoseconds(nats.settings.retention), "max_msgs": REMEMBERED_KEYS}
            await ensure_own_stream(nats, STREAM, limits)
            raise

    return await retry(write_or_make_stream, 5)
