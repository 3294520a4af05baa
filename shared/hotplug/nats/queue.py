"""Puts messages on the work queue."""

from hotplug.events.observers import trace_headers
from hotplug.nats import large_payloads
from hotplug.nats.connection import JetStreamError, NatsConnection, NoResponders, retry
from hotplug.types.errors import LimitExceeded, Unavailable
from hotplug.types.runs import Invoke

_FULL = 10077


async def send(nats: NatsConnection, component: str, invoke: Invoke, run_id: str, patience: float) -> int:
    """Returns the message's sequence number. Sending again is safe: only one message with a run's id counts."""
    invoke = invoke.replace(run_id=run_id)
    body = invoke.__pydantic_serializer__.to_json(invoke, exclude_unset=True)
    try:
        body = await large_payloads.pack(nats, "input", body, run_id=run_id)
        subject, headers = nats.names.invoke(component, invoke.thread_id), trace_headers() or None
        return await retry(lambda: put(nats, subject, body, headers), patience)
    except NoResponders:
        raise Unavailable(
            f"There is no queue in the namespace {nats.names.namespace!r}: no service has run there yet. "
            "Start a fleet with `hotplug dev`."
        ) from None


async def put(nats: NatsConnection, subject: str, body: bytes, headers: dict[str, str] | None = None) -> int:
    try:
        return await nats.store(subject, body, headers)
    except JetStreamError as error:
        if error.number == _FULL:
            raise LimitExceeded(
                f"The queue is full ({error.message}) Wait, add runtimes, or raise HOTPLUG_MAX_QUEUED."
            ) from None
        raise
