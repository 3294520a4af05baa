"""The requests that delete: what they refuse, and how they keep runs from starting meanwhile.

`queued_until` is when the queue stored its latest invoke, by the queue's own clock. See `Tombstone`.
"""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import datetime
from secrets import token_hex

from hotplug.engine.records.deletion import Deleter
from hotplug.engine.records.queries import RunQueries
from hotplug.scheduler.interface import Job
from hotplug.scheduler.jobs import thread_holder
from hotplug.scheduler.worker import Worker
from hotplug.types.errors import CANCELLED, Conflict, ErrorInfo, InvalidRequest, NotFound, ThreadBusy
from hotplug.types.runs import ACTIVE, RunRecord

POLL_SECONDS = 0.02


async def delete_run(worker: Worker, run_id: str, queued_until: datetime | None = None) -> list[RunRecord]:
    """Deletes a root run that is not active. Returns its tombstone, or nothing if it was deleted before."""
    with worker.queries() as queries:
        deleter = Deleter(queries)
        stored = await queries.stores.run.get(run_id)
        if stored and stored.tombstone:
            await deleter.erase(stored)
            return []
        marked = None
        while marked is None:
            record = await queries.states.get_run(run_id)
            _check_deletable(record)
            if record.status == "interrupted" and record.thread_id:
                await _close_paused_turn(worker, queries, record)
            else:
                marked = await deleter.mark(record, queued_until)
        await deleter.erase(marked)
    return [marked]


def _check_deletable(record: RunRecord) -> None:
    if record.parent_run_id:
        raise InvalidRequest(f"Run {record.run_id} is part of run {record.root_run_id}. Delete that one.")
    if record.status in ACTIVE:
        raise Conflict(f"Run {record.run_id} is {record.status}. Cancel it, or wait for it to end.")


async def _close_paused_turn(worker: Worker, queries: RunQueries, record: RunRecord) -> None:
    """Cancels the run, unless an answer came first. Its thread would otherwise show a pending call for ever."""
    if aborted := await queries.states.swap(record, record.replace(status="queued", abort=CANCELLED)):
        await abort_and_wait(worker, queries, [aborted], CANCELLED)


async def abort_and_wait(worker: Worker, queries: RunQueries, records: Sequence[RunRecord], error: ErrorInfo) -> None:
    """Ends root runs with `error`. One whose replica is frozen ends once another has taken it over."""
    # The latest goes first, or cancelling a thread's turn would let the next one start.
    for record in sorted(records, key=lambda record: record.cursor, reverse=True):
        with suppress(NotFound):
            await worker.abort(await queries.states.get(record.run_id), error)
    for record in records:
        with suppress(NotFound):
            while _is_unfinished(await queries.states.get(record.run_id), record):
                await asyncio.sleep(POLL_SECONDS)


def _is_unfinished(latest: RunRecord, earlier: RunRecord) -> bool:
    return latest.came_with(earlier) and not latest.finished


async def delete_thread(worker: Worker, thread: str, queued_until: datetime | None = None) -> list[RunRecord]:
    """Deletes a thread that has no active run, and all that its runs stored. Returns their tombstones."""
    with worker.queries() as queries:
        deleter = Deleter(queries)
        async with idle_thread(worker, queries, thread) as (holder, records):
            # Only a paused run can become active. So these go first, while the request can still be refused whole.
            records.sort(key=lambda record: record.finished)
            marked: list[RunRecord] = []
            for record in records:
                if tombstone := await _mark_turn(deleter, record, queued_until, may_refuse=not marked):
                    marked.append(tombstone)
            marked += await _mark_late_retries(deleter, marked, queued_until)
            await worker.require_lease(holder)
            await deleter.erase_thread(thread)
    return marked


@asynccontextmanager
async def idle_thread(worker: Worker, queries: RunQueries, thread: str) -> AsyncIterator[tuple[Job, list[RunRecord]]]:
    """Takes the thread's place as a turn would, so that none starts during the block. Yields that job, and its runs."""
    job = thread_holder(f"hold-{token_hex(8)}", thread)
    async with worker.leased(job):
        while True:
            is_first = await worker.scheduler.turns(job.thread or "", 1) == [job.run_id]
            records = [record async for record in queries.each(f"thread:{thread}")]
            for record in records:
                _check_idle(record)
            if is_first:
                break
            await asyncio.sleep(POLL_SECONDS)  # The turn ahead has just ended, or is about to get its record.
            await worker.require_lease(job)
        yield job, records


def _check_idle(record: RunRecord) -> None:
    if record.status in ACTIVE:
        raise ThreadBusy(f"Run {record.run_id} is {record.status} on this thread. Cancel it, or wait for it to end.")


async def _mark_late_retries(
    deleter: Deleter, marked: Sequence[RunRecord], queued_until: datetime | None
) -> list[RunRecord]:
    """Marks the retries that were made after the thread's runs were listed. They would bring their turns back."""
    retry_ids = {each.retried_as for each in marked if each.retried_as} - {each.run_id for each in marked}
    tombstones = []
    for run_id in retry_ids:
        retry = await deleter.queries.stores.run.get(run_id)
        if retry is None or retry.tombstone:
            continue
        if tombstone := await _mark_turn(deleter, retry, queued_until, may_refuse=False):
            tombstones.append(tombstone)
    return tombstones


async def _mark_turn(
    deleter: Deleter, record: RunRecord, queued_until: datetime | None, *, may_refuse: bool
) -> RunRecord | None:
    """The tombstone of a run whose thread is held. None if someone else has removed the run."""
    while True:
        if record.status == "running":  # It was cancelled, which needs no place in the thread, and is ending.
            await asyncio.sleep(POLL_SECONDS)
        elif marked := await deleter.mark(record, queued_until):
            return marked
        latest = await deleter.queries.stores.run.get(record.run_id)
        if latest is None or latest.tombstone or not latest.came_with(record):
            return None
        if may_refuse:
            _check_idle(latest)
        record = latest
