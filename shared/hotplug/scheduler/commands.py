"""What callers can do to a run that exists. Each writes the record first, and then wakes the run."""

from collections.abc import Mapping
from contextlib import suppress

from hotplug.scheduler.worker import Worker
from hotplug.types.base import Json
from hotplug.types.errors import CANCELLED, NotFound
from hotplug.types.runs import RunRecord


async def cancel(worker: Worker, run_id: str) -> RunRecord:
    """Cancels a run's whole tree. For an id not yet seen, it leaves a marker that the invoke will find."""
    with worker.queries() as queries:
        record = await queries.states.get_or_mark(run_id)
        if record.is_marker:
            record = await queries.states.abort(record, CANCELLED)
        if record.is_marker:
            return record.replace(status="cancelled", error=CANCELLED)
        await worker.abort(await queries.states.root(record), CANCELLED)
        return await queries.get(run_id)


async def cancel_revision(worker: Worker, revision: int) -> list[str]:
    """Cancels every unfinished run that is pinned to a revision. Returns their ids."""
    run_ids: dict[str, None] = {}
    with worker.queries() as queries:
        for status in ("interrupted", "queued", "running"):
            async for record in queries.each(f"status:{status}"):
                if record.revision == revision:
                    run_ids[record.run_id] = None
    for run_id in run_ids:
        with suppress(NotFound):
            await cancel(worker, run_id)
    return list(run_ids)


async def resume(worker: Worker, run_id: str, answers: Mapping[str, Json]) -> RunRecord:
    """Answers a paused run's interrupts. Sending the same answers again is harmless."""
    worker.policy.checked(answers, "The answers")
    with worker.queries() as queries:
        root = await queries.states.root(await queries.states.get_run(run_id))
        record = await queries.states.answer(root, answers)
    if record.status == "queued":
        await worker.enqueue(record)
    return record
