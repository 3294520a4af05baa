"""The queue in NATS, where an invoke waits until a runtime has admitted it."""

from datetime import datetime

from hotplug.events.observers import trace_headers
from hotplug.nats import jetstream, large_payloads
from hotplug.nats.connection import JetStreamError, NatsConnection, NoResponders, retry
from hotplug.nats.names import RUNTIMES
from hotplug.nats.requester import ask
from hotplug.types.base import utc_now
from hotplug.types.errors import LimitExceeded, Unavailable
from hotplug.types.requests import EmptyRequest
from hotplug.types.runs import Invoke
from hotplug.types.status import Backlog

_FULL = 10077
BACKLOG = "backlog"
"""The internal request that any runtime answers with the scheduler's `Backlog`."""


async def send(nats: NatsConnection, component: str, invoke: Invoke, run_id: str, patience: float) -> int:
    """Returns the message's sequence number. Sending again is safe: only one message with a run's id counts."""
    invoke = invoke.replace(run_id=run_id)
    body = invoke.__pydantic_serializer__.to_json(invoke, exclude_unset=True)
    try:
        body = await large_payloads.pack(nats, "input", body, run_id=run_id)
        subject = nats.names.invoke(component, invoke.thread_id)
        headers = trace_headers() or None
        return await retry(lambda: _store(nats, subject, body, headers), patience)
    except LimitExceeded:
        await large_payloads.withdraw(nats, "input", body)
        raise
    except NoResponders:
        raise Unavailable(
            f"There is no queue in the namespace {nats.names.namespace!r}: no service has run there yet. "
            "Start a fleet with `hotplug dev`."
        ) from None


async def _store(nats: NatsConnection, subject: str, body: bytes, headers: dict[str, str] | None) -> int:
    try:
        return await large_payloads.store(nats, subject, body, headers)
    except JetStreamError as error:
        if error.number == _FULL:
            raise LimitExceeded(
                f"The queue is full ({error.message}) Wait, add runtimes, or raise HOTPLUG_MAX_QUEUED."
            ) from None
        raise


async def first_stored(nats: NatsConnection) -> datetime | None:
    """When the queue stored the oldest invoke that it still has."""
    oldest = await nats.stored("invoke", seq=1, next_by_subj=nats.names.subject("invoke.>"))
    return datetime.fromisoformat(oldest.time) if oldest else None


async def last_stored(nats: NatsConnection) -> datetime:
    """When the queue stored its latest invoke, by the clock that gives every invoke its time."""
    return datetime.fromisoformat((await jetstream.stream_state(nats, "invoke"))["last_ts"])


async def backlog(nats: NatsConnection) -> Backlog:
    """The scheduler's backlog, with the invokes that are still in NATS counted as ready.

    Only runtimes reach the scheduler. While none answers, this has those invokes alone.
    """
    # NATS is asked first, so that an invoke which is admitted meanwhile is counted twice rather than missed.
    invokes, age = await _unadmitted(nats)
    try:
        scheduled = await ask(nats, nats.names.internal(BACKLOG), EmptyRequest(), Backlog, timeout=1)
    except NoResponders:  # No runtime is connected.
        scheduled = Backlog(runtimes=())
    except Unavailable:  # A runtime may be there, but gave no answer.
        scheduled = Backlog(runtimes=None)
    return scheduled.replace(ready=scheduled.ready + invokes, age=max(scheduled.age, age))


async def _unadmitted(nats: NatsConnection) -> tuple[int, float]:
    """How many invokes NATS holds, and for how many seconds it has had the oldest."""
    count = sum(await jetstream.backlog(nats, "invoke", RUNTIMES))
    oldest = await first_stored(nats) if count else None
    return count, (utc_now() - oldest).total_seconds() if oldest else 0
