"""Runs one case on a trial, has both runs scored, and compares them."""

from collections import Counter
from collections.abc import Sequence

from hotplug.backtest.evaluators import score_of
from hotplug.backtest.isolation import GuestGates, isolated
from hotplug.backtest.recording import case_of, identity_of
from hotplug.backtest.sandbox import Sandbox
from hotplug.engine.effects import digest_of
from hotplug.engine.records.queries import RunQueries
from hotplug.engine.scope import as_failure
from hotplug.extensions.facade import Extensions
from hotplug.scheduler.worker import Worker
from hotplug.types.backtests import Case, Comparison, RunCase, Verdict
from hotplug.types.base import utc_now
from hotplug.types.errors import DataLoss, NotFound, Unrecorded
from hotplug.types.evaluation import EvaluatedRun, Judge, Outcome, RecordedCall
from hotplug.types.messages import Message
from hotplug.types.runs import Invoke, RunRecord


async def stored_case(worker: Worker, run_id: str) -> Case:
    """The case of a run that the stores still have. A child's id means its root."""
    with worker.queries() as queries:
        record = await queries.states.root(await queries.states.get_run(run_id))
        if await _has_lost_history(queries, record):
            raise DataLoss(f"A rewind has dropped turns that run {record.run_id} saw, so it cannot be a case.")
        return await case_of(queries.stores, record)


async def _has_lost_history(queries: RunQueries, record: RunRecord) -> bool:
    """Whether a turn that came before the run was dropped after it. The run's own turn has then gone too."""
    if record.rewound_at is None:
        return False
    async for earlier in queries.each(f"thread:{record.thread_key}", record.created):
        if earlier.rewound_at and earlier.rewound_at > record.created:
            return True
    return False


async def run_case(worker: Worker, trial: Extensions, request: RunCase) -> Comparison | None:
    """None if the request names a run that is gone. `trial` must be pinned."""
    try:
        case = request.case or await stored_case(worker, request.run_id or "")
    except (NotFound, DataLoss):
        return None
    return await CaseRunner(worker, trial, case).compare()


class CaseRunner:
    """The work on one case, and what that has cost. `trial` must be pinned."""

    def __init__(self, worker: Worker, trial: Extensions, case: Case) -> None:
        self._worker = worker
        self._trial = isolated(trial)
        self._case = case
        self._spent_usd: float | None = 0

    async def compare(self) -> Comparison:
        old = self._case.outcome
        new = await self._run(self._case)
        dropped = _only_in(old.calls, new.calls)
        added = _only_in(new.calls, old.calls)
        verdict = _verdict(old, new, same_calls=not dropped and not added)

        old_scores: dict[str, float] = {}
        old_errors: dict[str, str] = {}
        if new.status == "completed":
            old_scores, old_errors = await self.evaluate(old)
        # A judge that is asked the same again would only add cost and noise.
        new_scores, new_errors = await self.evaluate(new, judged=old_scores if verdict == "same" else None)
        return Comparison(
            run_id=self._case.run_id,
            component=self._case.component,
            verdict=verdict,
            old=old.replace(calls=[], scores=old_scores),
            new=new.replace(calls=[], scores=new_scores),
            calls_dropped=dropped,
            calls_added=added,
            old_evaluator_errors=old_errors,
            new_evaluator_errors=new_errors,
            spent_usd=self._spent_usd,
        )

    async def evaluate(
        self, outcome: Outcome, judged: dict[str, float] | None = None
    ) -> tuple[dict[str, float], dict[str, str]]:
        """The scores of a completed run, and the errors of the evaluators that gave none. `judged` are known."""
        scores: dict[str, float] = {}
        errors: dict[str, str] = {}
        if outcome.status != "completed" or not self._trial.evaluators:
            return scores, errors
        run = self._as_evaluated(outcome)
        for name, evaluator in self._trial.evaluators.items():
            if isinstance(evaluator, Judge) and judged and name in judged:
                scores[name] = judged[name]
                continue
            try:
                score = await score_of(evaluator, run, self._ask_model, self._worker.policy.tool_timeout)
            except (Exception, SystemExit) as error:
                errors[name] = as_failure(error).message
                continue
            if score is not None:
                scores[name] = score
        return scores, errors

    def _as_evaluated(self, outcome: Outcome) -> EvaluatedRun:
        case = self._case
        return EvaluatedRun(
            **dict(outcome),
            run_id=case.run_id,
            component=case.component,
            input=case.invoke.input,
            context=case.invoke.context,
            history=[message for turn in case.history for message in turn.messages],
        )

    async def _ask_model(self, provider: str, messages: Sequence[Message]) -> str:
        """A judge's call is a small run of its own, and so has retries, rate limits and a price."""
        invoke = Invoke(input={"messages": [message.model_dump(mode="json") for message in messages]})
        component = f"chat_provider:{provider}"
        asking = Case(
            run_id=self._case.run_id, component=component, started=utc_now(), invoke=invoke, outcome=Outcome()
        )
        outcome = await self._run(asking)
        if outcome.error:
            raise outcome.error.exception()
        return str(outcome.output)

    async def _run(self, case: Case) -> Outcome:
        worker = self._worker
        with worker.queries() as queries:
            outcome = await Sandbox(case, self._trial, GuestGates(worker.gates), worker.policy, queries.stores).run()
        if self._spent_usd is None or outcome.cost_usd is None:
            self._spent_usd = None
        else:
            self._spent_usd += outcome.cost_usd
        return outcome


def _verdict(old: Outcome, new: Outcome, *, same_calls: bool) -> Verdict:
    if new.error:
        return "unrecorded" if new.error.code == Unrecorded.code else "failed"
    is_same = old.status == new.status and digest_of(old.output) == digest_of(new.output) and same_calls
    return "same" if is_same else "changed"


def _only_in(calls: Sequence[RecordedCall], others: Sequence[RecordedCall]) -> list[RecordedCall]:
    """Without their results. The order does not count, since parallel calls start in any."""
    unmatched = Counter(map(identity_of, others))
    found = []
    for call in calls:
        identity = identity_of(call)
        unmatched[identity] -= 1
        if unmatched[identity] < 0:
            found.append(call.replace(output=None, error=None, digest=None))
    return found
