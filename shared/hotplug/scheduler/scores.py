"""Attaching feedback to a run. It is kept in the run's record."""

from hotplug.scheduler.worker import Worker
from hotplug.types.errors import LimitExceeded
from hotplug.types.requests import ScoreRun
from hotplug.types.runs import RunRecord

MAX_SCORES = 64


async def score(worker: Worker, request: ScoreRun) -> RunRecord:
    """Scores the root of a run's tree. A later score of the same name replaces the earlier one."""
    with worker.queries() as queries:
        while True:
            record = await queries.states.root(await queries.states.get_run(request.run_id))
            scores = record.scores | {request.name: request.value}
            if len(scores) > MAX_SCORES:
                raise LimitExceeded(f"Run {record.run_id} has {MAX_SCORES} scores already. Use one of their names.")
            scored = record.replace(scores=scores, version=record.version + 1)  # `updated` still says when it ended.
            if await queries.stores.run.swap(record, scored):
                if worker.sides.observer:
                    worker.sides.observer.scored(record, request.name, request.value)
                return scored
