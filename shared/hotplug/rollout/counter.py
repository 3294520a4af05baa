"""Counts how the runs on each side of a rollout end, and has the live revision's evaluators score them."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from hotplug.backtest.recording import case_of
from hotplug.backtest.runner import CaseRunner
from hotplug.scheduler.scores import has_room_for
from hotplug.scheduler.sides import chosen_side, side_of
from hotplug.scheduler.worker import Worker
from hotplug.stores.selection import Stores
from hotplug.support.tasks import Tasks
from hotplug.types.errors import Denied, HotplugError
from hotplug.types.latency import latency_bucket
from hotplug.types.rollouts import Rollout, SideName, Tallies, Tally
from hotplug.types.runs import RunRecord, cursor_at

log = logging.getLogger(__name__)

EARLIER_RUNS = 200
"""So many of the live revision's runs from before a rollout are counted, so that a comparison is possible at once."""
MAX_EVALUATIONS = 8
"""For each side, at once. A run that ends meanwhile is not evaluated."""
MAX_LIVE_LEAD = 50
"""A judge costs money, so the live side is evaluated at most this many times more often than the candidate."""
MAX_FEEDBACK_NAMES = 32


class RunCounter:
    """The `RunObserver` of a worker that has the live revision. It makes one for each rollout."""

    def __init__(self, worker: Worker, rollout: Rollout, tasks: Tasks, on_change: Callable[[], object]) -> None:
        self.rollout = rollout
        """Its latest state."""
        self.tallies = Tallies()
        self._worker = worker
        self._tasks = tasks
        self._on_change = on_change
        self._evaluating: Counter[SideName] = Counter()
        self._evaluated: Counter[SideName] = Counter()

    def ended(self, record: RunRecord) -> None:
        if not _counts(record) or chosen_side(record):
            return
        if side := side_of(self.rollout, record):
            self._tasks.spawn(self._count(record, side))

    def could_not_start(self) -> None:
        self._add("candidate", Tally(runs=1, failed=1, bad=1))

    def scored(self, record: RunRecord, name: str, value: float) -> None:
        side = side_of(self.rollout, record)
        if side is None or record.origin or chosen_side(record) or record.updated < self.rollout.started:
            return
        tally = self.tallies.of(side)
        if has_room_for(name, tally.scores, MAX_FEEDBACK_NAMES):
            tally.add_score(name, value - record.scores.get(name, 0), count=name not in record.scores)
            self._on_change()

    async def _count(self, record: RunRecord, side: SideName) -> None:
        with suppress(HotplugError):  # A store is away, or the run was deleted. The others are sample enough.
            with self._worker.queries() as queries:
                self._add(side, await _tally_of(queries.stores, record))
            if record.status == "completed" and self._may_evaluate(side):
                await self._evaluate(record, side)

    def _add(self, side: SideName, tally: Tally) -> None:
        self.tallies.of(side).add(tally)
        if side == "candidate":
            self.tallies.runs_by_step[self.rollout.step] += 1
        self._on_change()

    def _may_evaluate(self, side: SideName) -> bool:
        if self.rollout.state != "running" or not self._worker.extensions.evaluators:
            return False
        is_far_ahead = self._evaluated[side] - self._evaluated["candidate"] >= MAX_LIVE_LEAD
        return self._evaluating[side] < MAX_EVALUATIONS and not is_far_ahead

    async def _evaluate(self, record: RunRecord, side: SideName) -> None:
        """The live revision's evaluators score both sides, so that a candidate cannot change what it is measured by."""
        self._evaluated[side] += 1
        self._evaluating[side] += 1
        try:
            with self._worker.extensions.pin() as live:
                case = await case_of(self._worker.queries_of(live).stores, record)
                scores, errors = await CaseRunner(self._worker, live, case).evaluate(case.outcome)
        finally:
            self._evaluating[side] -= 1
        for name, error in errors.items():
            log.warning("evaluator:%s gave run %s no score. %s", name, record.run_id, error)
        for name, score in scores.items():
            self.tallies.of(side).add_score(name, score)
        self._on_change()


async def earlier_runs(worker: Worker, rollout: Rollout) -> Tally:
    """Of the live revision's last runs that ended before the rollout started."""
    with worker.queries() as queries:
        latest = await queries.stores.run.page("all", cursor_at(rollout.started), 2 * EARLIER_RUNS)
        ended = [each for each in latest if _counts(each) and each.updated < rollout.started]
        records = [each for each in ended if side_of(rollout, each) == "live"][:EARLIER_RUNS]
        tallies = await asyncio.gather(*(_tally_of(queries.stores, record) for record in records))
    total = Tally()
    for tally in tallies:
        total.add(tally)
    return total


def _counts(record: RunRecord) -> bool:
    """A retry only repeats an earlier run. One that was refused before it started says nothing of any revision."""
    was_refused = record.abort is not None and record.attempt == 1
    return record.status in ("completed", "failed") and not record.origin and not was_refused


async def _tally_of(stores: Stores, record: RunRecord) -> Tally:
    executions = await stores.execution.executions(record.run_id)
    has_tool_error = any(each.error and each.error.code != Denied.code for each in executions)
    has_failed = record.status == "failed"
    tally = Tally(runs=1, failed=has_failed, tool_errors=has_tool_error, bad=has_failed or has_tool_error)
    tally.latency[latency_bucket(record.active_seconds)] = 1
    if record.cost_usd is not None:
        tally.cost_usd.add(record.cost_usd)
    return tally
