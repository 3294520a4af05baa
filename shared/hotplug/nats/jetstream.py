"""Requests to JetStream's API that several modules make. Unless it says otherwise, `stream` lacks the namespace."""

from collections.abc import AsyncIterator
from math import inf

from hotplug.nats.connection import JetStreamError, NatsConnection, Stored
from hotplug.types.base import Json

WRONG_SEQUENCE = (10071, 10164)
"""The errors with which a compare-and-set loses."""


def if_last_is(seq: int) -> dict[str, str]:
    """The headers of a compare-and-set on a subject. 0 stands for no message."""
    return {"Nats-Expected-Last-Subject-Sequence": str(seq)}


async def store_once(nats: NatsConnection, stream: str, subject: str, data: bytes) -> bytes:
    """Stores `data` unless the subject has a message, and returns what it has then."""
    try:
        await nats.store(subject, data, if_last_is(0))
    except JetStreamError as error:
        if error.number not in WRONG_SEQUENCE or not (first := await nats.stored(stream, last_by_subj=subject)):
            raise
        return first.data
    return data


async def purge(nats: NatsConnection, stream: str, subject: str) -> None:
    await purge_in(nats, nats.names.stream(stream), subject)


async def purge_in(nats: NatsConnection, whole_name: str, subject: str) -> None:
    """NATS 2.9 counts what it has purged by subject as still stored, until it restarts. So there each is deleted."""
    version = nats.driver.connected_server_version
    if (version.major, version.minor) >= (2, 10):
        await nats.jetstream(f"STREAM.PURGE.{whole_name}", {"filter": subject})
        return
    seq = 0
    get = f"STREAM.MSG.GET.{whole_name}"
    while found := await _unless_absent(nats, get, {"seq": seq + 1, "next_by_subj": subject}):
        seq = found["message"]["seq"]
        await _delete_message(nats, whole_name, seq)


async def delete_message(nats: NatsConnection, stream: str, seq: int) -> None:
    """Someone else may have deleted it already."""
    await _delete_message(nats, nats.names.stream(stream), seq)


async def _delete_message(nats: NatsConnection, whole_name: str, seq: int) -> None:
    try:
        await nats.jetstream(f"STREAM.MSG.DELETE.{whole_name}", {"seq": seq, "no_erase": True})
    except JetStreamError:
        if await _unless_absent(nats, f"STREAM.MSG.GET.{whole_name}", {"seq": seq}):
            raise


async def messages(
    nats: NatsConnection, stream: str, subject: str, after: int = 0, before: float = inf
) -> AsyncIterator[Stored]:
    """A stream's messages on a subject, between two sequence numbers."""
    while after + 1 < before:
        found = await nats.stored(stream, seq=after + 1, next_by_subj=subject)
        if found is None or found.seq >= before:
            return
        after = found.seq
        yield found


async def stream_info(nats: NatsConnection, whole_name: str, query: Json = None) -> Json:
    """None if there is no such stream."""
    return await _unless_absent(nats, f"STREAM.INFO.{whole_name}", query)


async def stream_state(nats: NatsConnection, stream: str, query: Json = None) -> Json:
    return (await nats.jetstream(f"STREAM.INFO.{nats.names.stream(stream)}", query))["state"]


async def consumer_info(nats: NatsConnection, stream: str, name: str) -> Json:
    """None if there is no such consumer."""
    return await _unless_absent(nats, f"CONSUMER.INFO.{nats.names.stream(stream)}.{name}")


async def backlog(nats: NatsConnection, stream: str, consumer: str) -> tuple[int, int]:
    """How many messages wait for a consumer, and how many it is working on."""
    if info := await consumer_info(nats, stream, consumer):
        return info["num_pending"], info["num_ack_pending"]
    return (await stream_state(nats, stream))["messages"], 0


async def _unless_absent(nats: NatsConnection, operation: str, query: Json = None) -> Json:
    try:
        return await nats.jetstream(operation, query)
    except JetStreamError as error:
        if error.status != 404:
            raise
        return None
