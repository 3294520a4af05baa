"""Idempotency keys. Every gateway derives the same id from a key, and NATS remembers the body that it came with."""

import json
from hashlib import sha256

from pydantic import BaseModel

from hotplug.data.base import Json, encode
from hotplug.transport.streams import ensure_stream, nanoseconds
from hotplug.transport.wire import JetStreamError, NoResponders, Wire, patiently
from hotplug_gateway.problems import KeyReused

STREAM = "idempotency"
REMEMBERED_KEYS = 1_000_000
_ONLY_IF_NEW = {"Nats-Expected-Last-Subject-Sequence": "0"}
_NOT_NEW = 10071


def keyed_id(key: str | None, *scope: Json) -> str | None:
    """The run id or change id that a key stands for."""
    return "k" + sha256(encode([key, *scope])).hexdigest()[:32] if key else None


async def claim(wire: Wire, key: str | None, body: BaseModel, *scope: Json) -> str | None:
    """The key's id. Refuses a key that came with another body before: its sender would get an answer to that one."""
    if claimed := keyed_id(key, *scope):
        digest = sha256(json.dumps(body.model_dump(mode="json"), sort_keys=True).encode()).digest()
        if await patiently(lambda: _first(wire, wire.names.subject(f"{STREAM}.{claimed}"), digest), 5) != digest:
            raise KeyReused("This Idempotency-Key came with another body before. Give each request a key of its own.")
    return claimed


async def _first(wire: Wire, subject: str, digest: bytes) -> bytes:
    """Stores the digest unless the subject has one, and returns the one that it has then."""
    try:
        await wire.store(subject, digest, _ONLY_IF_NEW)
    except NoResponders:  # The first key makes the stream, and is then tried again.
        await _provision(wire)
        raise
    except JetStreamError as error:
        if error.number != _NOT_NEW or not (first := await wire.stored(STREAM, last_by_subj=subject)):
            raise
        return first.data
    return digest


async def _provision(wire: Wire) -> None:
    limits = {"max_age": nanoseconds(wire.settings.retention), "max_msgs": REMEMBERED_KEYS}
    config = {"name": wire.names.stream(STREAM), "subjects": [wire.names.subject(f"{STREAM}.>")], **limits}
    await ensure_stream(wire, config, update=False)
