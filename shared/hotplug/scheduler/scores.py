"""Attaching feedback to a run. It is kept in the run's record."""

from collections.abc import Collection

from hotplug.scheduler.worker import Worker
from hotplug.types.errors import LimitExceeded
from hotplug.types.requests import END_USERS_SCORE, ScoreRun
from hotplug.types.runs import RunRecord

MAX_SCORES = 64


def has_room_for(name: str, names: Collection[str], limit: int) -> bool:
    """End users' names and the operator's each have the whole `limit`, so that neither can crowd out the other."""
    is_end_users = name.startswith(END_USERS_SCORE)
    alike = [each for each in names if each.startswith(END_USERS_SCORE) == is_end_users]
    return name in alike or len(alike) < limit


async def score(worker: Worker, request: ScoreRun) -> RunRecord:
    """Scores the root of a run's tree. A later score of the same name replaces the earlier one."""
    with worker.queries() as queries:
        while True:
            record = await queries.states.root(await queries.states.get_run(request.run_id))
            if not has_room_for(request.name, record.scores, MAX_SCORES):
                raise LimitExceeded(f"Run {record.run_id} has {MAX_SCORES} scores already. Use one of their names.")
            scores = record.scores | {request.name: request.value}
            scored = record.replace(scores=scores, version=record.version + 1)  # `updated` still says when it ended.
            if await queries.stores.run.swap(record, scored):
                if worker.sides.observer:
                    worker.sides.observer.scored(record, request.name, request.value)
                return scored
