"""The one repair: compares the unfinished records with the scheduler, and puts back whatever it lacks.

That mends a lost wake-up, a scheduler that was flushed or went back in time, and the data of version 0.1 alike.
"""

import asyncio
import logging
from collections.abc import Sequence
from time import monotonic

from hotplug.scheduler.interface import Repair
from hotplug.scheduler.jobs import job_of, remaining_job
from hotplug.scheduler.worker import Worker
from hotplug.types.runs import RUNNABLE, RunRecord

log = logging.getLogger(__name__)

PAGE = 200
BUSY_SHARE = 0.05
"""The share of its time that a routine repair works. It rests for the remainder, so a long backlog costs little."""


async def repair(worker: Worker, kind: Repair) -> None:
    """Makes a repair that the scheduler has given to this worker."""
    # Running runs go first, so that each is again the first of its thread.
    labels = ["status:running"]
    labels += [RUNNABLE] if kind == Repair.ROUTINE else ["status:queued", "status:interrupted", "schedule"]
    completed = True
    try:
        for label in labels:
            completed = completed and await _repair_label(worker, kind, label)
    except Exception:
        await worker.scheduler.end_repair(worker.id, completed=False)
        raise
    await worker.scheduler.end_repair(worker.id, completed=completed)
    worker.look_for_work()


async def apply_plans(worker: Worker, run_ids: list[str]) -> None:
    """Brings the jobs of a single process up to date with its plans. In a fleet, the next repair does that."""
    for run_id in run_ids:
        with worker.queries() as queries:
            record = await queries.stores.run.get(run_id)
        if record and record.tenant and (job := remaining_job(record, worker.extensions)):
            await worker.scheduler.restore(job, worker.id if record.status == "running" else None)
    worker.look_for_work()


async def _repair_label(worker: Worker, kind: Repair, label: str) -> bool:
    """Goes through the records with a label, oldest first. Returns False if it gave way to a larger repair."""
    began = worker.now()
    after = None
    while True:
        page_began = monotonic()
        with worker.queries() as queries:
            records = await queries.stores.run.page(label, after, PAGE, oldest_first=True)
        if not records:
            return True
        await _repair_page(worker, kind, records)
        after = records[-1].cursor
        if kind != Repair.REBUILD and records[-1].created > began:
            return True
        if kind == Repair.ROUTINE and len(records) == PAGE:
            await asyncio.sleep(min((monotonic() - page_began) / BUSY_SHARE, 1))
            if await worker.scheduler.begin_repair(worker.id, 0) != kind:
                return False


async def _repair_page(worker: Worker, kind: Repair, records: Sequence[RunRecord]) -> None:
    records = [record for record in records if remaining_job(record, worker.extensions)]
    if kind == Repair.REBUILD:
        # A run that version 0.1 queued still has its message, and the messages know the order of a thread's turns.
        records = [record for record in records if record.status == "running" or record.queue_seq is None]
    restored = await asyncio.gather(*(_restore(worker, record) for record in records))
    if kind != Repair.REBUILD and any(restored):
        log.info("A repair put %d runs back into the scheduler.", sum(restored))


async def _restore(worker: Worker, record: RunRecord) -> bool:
    """Returns whether the scheduler was wrong about the run."""
    if record.status == "running" and record.abort:
        await worker.interrupt_attempt(record)
    running_on = (record.worker or record.replica) if record.status == "running" else None
    if not await worker.scheduler.restore(job_of(record, worker.extensions), running_on):
        return False
    with worker.queries() as queries:
        latest = await queries.stores.run.get(record.run_id)
    if latest and latest.version == record.version:
        return True
    # The run went on after its record was read, so the job is stale. Whoever claims it now sets that right.
    await worker.scheduler.restore(job_of(record.replace(waiting=None, wake_at=None), worker.extensions))
    return False
