"""Puts messages on the work queue."""

from hotplug.data.errors import LimitExceeded, Unavailable
from hotplug.data.runs import Invoke
from hotplug.events.observers import trace_headers
from hotplug.transport import parcels
from hotplug.transport.wire import JetStreamError, NoResponders, Wire, patiently

_FULL = 10077


async def send(wire: Wire, component: str, invoke: Invoke, run_id: str, patience: float) -> int:
    """Returns the message's sequence number. Sending again is safe: only one message with a run's id counts."""
    invoke = invoke.but(run_id=run_id)
    body = invoke.__pydantic_serializer__.to_json(invoke, exclude_unset=True)
    try:
        body = await parcels.pack(wire, "input", body, run_id=run_id)
        subject, headers = wire.names.invoke(component, invoke.thread_id), trace_headers() or None
        return await patiently(lambda: put(wire, subject, body, headers), patience)
    except NoResponders:
        raise Unavailable(
            f"There is no queue in the namespace {wire.names.namespace!r}: no service has run there yet. "
            "Start a fleet with `hotplug dev`."
        ) from None


async def put(wire: Wire, subject: str, body: bytes, headers: dict[str, str] | None = None) -> int:
    try:
        return await wire.store(subject, body, headers)
    except JetStreamError as error:
        if error.number == _FULL:
            raise LimitExceeded(
                f"The queue is full ({error.message}) Wait, add runtimes, or raise HOTPLUG_MAX_QUEUED."
            ) from None
        raise
