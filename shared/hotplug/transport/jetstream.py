"""Requests to JetStream's API that several modules make. Unless it says otherwise, `stream` lacks the namespace."""

from hotplug.data.base import Json
from hotplug.transport.wire import JetStreamError, Wire

WRONG_SEQUENCE = (10071, 10164)
"""The errors with which a compare-and-set loses."""


def if_last_is(seq: int) -> dict[str, str]:
    """The headers of a compare-and-set on a subject. 0 stands for no message."""
    return {"Nats-Expected-Last-Subject-Sequence": str(seq)}


async def store_once(wire: Wire, stream: str, subject: str, data: bytes) -> bytes:
    """Stores `data` unless the subject has a message, and returns what it has then."""
    try:
        await wire.store(subject, data, if_last_is(0))
    except JetStreamError as error:
        if error.number not in WRONG_SEQUENCE or not (first := await wire.stored(stream, last_by_subj=subject)):
            raise
        return first.data
    return data


async def purge(wire: Wire, stream: str, subject: str) -> None:
    await wire.jetstream(f"STREAM.PURGE.{wire.names.stream(stream)}", {"filter": subject})


async def stream_info(wire: Wire, whole_name: str, query: Json = None) -> Json:
    """None if there is no such stream."""
    return await _unless_absent(wire, f"STREAM.INFO.{whole_name}", query)


async def stream_state(wire: Wire, stream: str, query: Json = None) -> Json:
    return (await wire.jetstream(f"STREAM.INFO.{wire.names.stream(stream)}", query))["state"]


async def consumer_info(wire: Wire, stream: str, name: str) -> Json:
    """None if there is no such consumer."""
    return await _unless_absent(wire, f"CONSUMER.INFO.{wire.names.stream(stream)}.{name}")


async def backlog(wire: Wire, stream: str, consumer: str) -> tuple[int, int]:
    """How many messages wait for a consumer, and how many it is working on."""
    if info := await consumer_info(wire, stream, consumer):
        return info["num_pending"], info["num_ack_pending"]
    return (await stream_state(wire, stream))["messages"], 0


async def _unless_absent(wire: Wire, operation: str, query: Json = None) -> Json:
    try:
        return await wire.jetstream(operation, query)
    except JetStreamError as error:
        if error.status != 404:
            raise
        return None
