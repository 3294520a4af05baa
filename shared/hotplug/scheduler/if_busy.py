"""What a new turn's `if_busy` does about the turns that are ahead of it in its thread."""

from collections.abc import AsyncIterator, Sequence
from datetime import datetime
from typing import TYPE_CHECKING

from hotplug.engine.records.queries import RunQueries
from hotplug.scheduler.interface import ALL_TURNS
from hotplug.scheduler.jobs import thread_of
from hotplug.types.errors import CANCELLED, ThreadBusy
from hotplug.types.runs import ACTIVE, RunRecord

if TYPE_CHECKING:
    from hotplug.scheduler.worker import Worker

TURNS_TO_CHECK = 10
"""How many of a thread's first turns are read to see whether it is busy. The first few may have just ended."""


async def apply_if_busy(worker: "Worker", turn: RunRecord, arrived: datetime) -> RunRecord:
    """Rejects the turn, or cancels those that came before `arrived`. Returns the turn's record as it then is."""
    thread = thread_of(turn) or ""
    with worker.queries() as queries:
        if turn.if_busy == "reject":
            run_ids = await worker.scheduler.turns(thread, TURNS_TO_CHECK)
            async for earlier in _active_before(queries, run_ids, turn, arrived):
                busy = ThreadBusy(
                    f"Run {earlier.run_id} is in progress on this thread. Wait for it, or set if_busy to 'wait'."
                )
                return await queries.states.abort(turn, busy.info)
        else:
            run_ids = await worker.scheduler.turns(thread, ALL_TURNS)
            run_ids.reverse()  # Cancelling the first turn first would let the second start.
            async for earlier in _active_before(queries, run_ids, turn, arrived):
                await worker.abort(earlier, CANCELLED)
    return turn


async def _active_before(
    queries: RunQueries, run_ids: Sequence[str], turn: RunRecord, arrived: datetime
) -> AsyncIterator[RunRecord]:
    for run_id in run_ids:
        other = await queries.stores.run.get(run_id)
        if other and other.status in ACTIVE and other.created <= arrived and run_id != turn.run_id:
            yield other
