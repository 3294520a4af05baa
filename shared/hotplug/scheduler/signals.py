"""Sending a signal. It goes into the run's record, and stays there until the run has read it."""

from hashlib import blake2b
from secrets import token_hex

from hotplug.engine.records.states import woken_if_signalled
from hotplug.scheduler.worker import Worker
from hotplug.types.base import encode
from hotplug.types.errors import Conflict, LimitExceeded, NotFound
from hotplug.types.requests import SendSignal
from hotplug.types.runs import RunRecord, Signal

MAX_UNREAD = 1000
MAX_UNREAD_BYTES = 2**20
MAX_SIGNALS = 10_000
"""In the life of one run, whose record keeps each signal's id."""


async def send(worker: Worker, request: SendSignal) -> RunRecord:
    """Signals a run's whole tree. For an id not yet seen, it leaves a marker that the invoke will find."""
    worker.policy.checked(request.value, "The signal's value")
    signal = Signal(id=_signal_id(request), name=request.name, value=request.value, sent=worker.now())
    with worker.queries() as queries:
        found = await queries.states.get_or_mark(request.run_id)
        if found.tombstone:
            raise NotFound.deleted(request.run_id)
        root = await queries.states.root(found)
        while root.retried_as:  # Whoever sends it may know only the first id.
            root = await queries.states.get(root.retried_as)
        record = await queries.states.update(root, lambda latest: _with_signal(latest, signal))
    if record.status == "running":
        await worker.interrupt_attempt(record)
    elif record.status == "queued" and record.revision is not None and not record.waiting:
        await worker.enqueue(record)
    return record


def _signal_id(request: SendSignal) -> str:
    if request.key is None:
        return token_hex(8)
    return blake2b(encode([request.name, request.key]), digest_size=8).hexdigest()


def _with_signal(record: RunRecord, signal: Signal) -> RunRecord | None:
    """None if the run has had this signal already."""
    if signal.id in record.signal_ids:
        return None
    if record.finished or record.abort:
        raise Conflict(f"Run {record.run_id} has ended or is ending, so it takes no signals.")
    unread = (*record.signals, signal)
    if len(unread) > MAX_UNREAD or len(encode([each.value for each in unread])) > MAX_UNREAD_BYTES:
        raise LimitExceeded(
            f"A run keeps up to {MAX_UNREAD:,} unread signals, of {MAX_UNREAD_BYTES:,} bytes in all, so this one was "
            "not delivered. Send it again once the run has read the others. For a large value, send its address."
        )
    if len(record.signal_ids) >= MAX_SIGNALS:
        raise LimitExceeded(f"Run {record.run_id} has had {MAX_SIGNALS:,} signals. Carry the work on in a new run.")
    return woken_if_signalled(record.replace(signals=unread, signal_ids=(*record.signal_ids, signal.id)))
