"""Carries on a failed or cancelled run as a new one.

The new run's id follows from the old run, and each write can be repeated. So asking twice gives the same run, and
asking again finishes what a crash cut short.
"""

from datetime import datetime

from hotplug.engine.records.deletion import Deleter
from hotplug.engine.records.queries import RunQueries
from hotplug.engine.retry.inheritance import inheritance
from hotplug.engine.retry.keys import retry_id
from hotplug.engine.retry.seeding import recorded_steps, with_steps
from hotplug.engine.retry.turn import old_turn
from hotplug.scheduler.worker import Worker
from hotplug.types.errors import Conflict, NotFound
from hotplug.types.runs import Origin, RunRecord, Waiting


async def retry(worker: Worker, run_id: str, *, latest: bool = False) -> RunRecord:
    """The record of the retry of a run's whole tree. With `latest` it goes on with the live revision."""
    with worker.queries() as queries:
        old = await queries.states.root(await queries.states.get_run(run_id))
        _check_retriable(old)
        await worker.check_queue_has_room(retry_id(old))
        new = await _made_before(queries, old) if old.retried_as else await _make(worker, queries, old, latest)
    if new.status == "queued" and not new.attempt:
        await worker.enqueue(new)
    return new


def _check_retriable(old: RunRecord) -> None:
    if old.status not in ("failed", "cancelled"):
        raise Conflict(f"Run {old.run_id} is {old.status}. Only a run that has failed or was cancelled can be retried.")
    if old.rewound_at:
        raise Conflict(f"A rewind has dropped run {old.run_id} from its thread. Send the invoke again, with a new id.")
    if old.invoke is None:
        raise Conflict(f"Run {old.run_id} has no usable invoke to go on from. Send the invoke again, with a new id.")


async def _made_before(queries: RunQueries, old: RunRecord) -> RunRecord:
    new = await queries.stores.run.get(old.retried_as or "")
    if new is None or new.tombstone:
        raise Conflict(
            f"Run {old.run_id} was retried as {old.retried_as}, which is no longer kept. "
            "Another retry would repeat its tools."
        )
    return new


async def _make(worker: Worker, queries: RunQueries, old: RunRecord, latest: bool) -> RunRecord:
    steps = await recorded_steps(queries.stores, old)
    # The new run's steps and its record both depend on `latest`, so the first to ask settles that for all.
    old = await queries.states.note_once(old, "retry_is_latest", latest)
    latest = bool(old.retry_is_latest)
    inherited = inheritance(old, steps, latest=latest)
    new = _new_record(old, worker.now()).replace(answers=inherited.answers)
    if not latest:
        new = new.replace(revision=old.revision, revision_digest=old.revision_digest)
    await worker.give_job_if_delayed(new)
    stored, _ = await queries.states.create(await with_steps(queries.stores, new, inherited.steps))
    if stored.tombstone:  # A delete of the old run has come first.
        await Deleter(queries).erase_late_writes(new)
        raise NotFound.deleted(old.run_id)
    try:
        await queries.states.note_once(old, "retried_as", new.run_id)
    except NotFound:  # The old run was deleted meanwhile, and the new one would bring its text back.
        await _withdraw(queries, stored)
        raise
    return stored


async def _withdraw(queries: RunQueries, new: RunRecord) -> None:
    """Deletes a retry that nobody has woken yet."""
    deleter = Deleter(queries)
    if new.status == "queued" and (marked := await deleter.mark(new, None)):
        await deleter.erase(marked)


def _new_record(old: RunRecord, now: datetime) -> RunRecord:
    assert old.invoke
    run_id = retry_id(old)
    first = old.origin or Origin(run_id=old.run_id, created=old.created)
    start_time = old.invoke.start_time(first.created)
    delayed_until = start_time if start_time and start_time > now else None
    return RunRecord(
        run_id=run_id,
        root_run_id=run_id,
        component=old.component,
        invoke=old.invoke,
        thread_id=old.thread_id,
        tenant=old.tenant,
        user=old.user,
        plan=old.plan,
        priority=old.priority,
        tags=old.tags,
        signals=old.signals,
        signal_ids=old.signal_ids,
        retry_of=old.run_id,
        origin=Origin(run_id=first.run_id, created=first.created, turn=old_turn(old)),
        waiting=Waiting(reason="start", until=delayed_until) if delayed_until else None,
        delayed_until=delayed_until,
        created=now,
        updated=now,
    )
