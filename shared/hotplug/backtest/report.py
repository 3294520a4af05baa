"""Sums a backtest's comparisons up, and decides whether it has passed."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from math import sqrt
from statistics import fmean, stdev

from hotplug.types.backtests import BacktestReport, Comparison, Measure
from hotplug.types.base import utc_now
from hotplug.types.evaluation import Outcome

_MEASURES: dict[str, Callable[[Outcome], float | None]] = {
    "input_tokens": lambda outcome: outcome.usage.input_tokens,
    "output_tokens": lambda outcome: outcome.usage.output_tokens,
    "cost_usd": lambda outcome: outcome.cost_usd,
    "seconds": lambda outcome: outcome.seconds,
}
_STUDENT_T = {1: 12.71, 2: 4.30, 3: 3.18, 4: 2.78, 5: 2.57, 7: 2.36, 10: 2.23, 15: 2.13, 30: 2.04, 60: 2.00, 120: 1.98}
"""For a two-sided 95% interval, by degrees of freedom. Between two entries the wider one is used."""


def report_of(results: Sequence[Comparison], skipped: int, notes: Sequence[str], tolerance: float) -> BacktestReport:
    verdicts = Counter(result.verdict for result in results)
    completed = [result for result in results if result.old.status == result.new.status == "completed"]
    measures = {}
    for name, value_of in _MEASURES.items():
        measures[name] = _measure((value_of(each.old), value_of(each.new)) for each in completed)
    evaluators = sorted({name for result in completed for name in result.new.scores})
    means = {
        name: _measure((each.old.scores.get(name), each.new.scores.get(name)) for each in completed)
        for name in evaluators
    }
    scores = {name: measure for name, measure in means.items() if measure}
    regressed = [result for result in results if result.has_regressed]
    failures = [*_regressions(regressed), *_falls(scores, tolerance), *_broken_evaluators(completed, scores)]
    costs = [result.spent_usd for result in results]
    return BacktestReport(
        runs=len(results),
        same=verdicts["same"],
        changed=verdicts["changed"],
        failed=verdicts["failed"],
        unrecorded=verdicts["unrecorded"],
        regressed=len(regressed),
        skipped=skipped,
        passed=not failures,
        failures=failures,
        notes=list(notes),
        spent_usd=None if None in costs else sum(filter(None, costs)),
        measures={name: measure for name, measure in measures.items() if measure},
        scores=scores,
        results=list(results),
        finished=utc_now(),
    )


def _measure(pairs: Iterable[tuple[float | None, float | None]]) -> Measure | None:
    """A paired comparison: each run is set against itself, so that what differs between runs cancels out."""
    known = [(old, new) for old, new in pairs if old is not None and new is not None]
    if not known:
        return None
    differences = [new - old for old, new in known]
    margin = None
    if len(known) > 1:
        t = _STUDENT_T[max(degrees for degrees in _STUDENT_T if degrees < len(known))]
        margin = t * stdev(differences) / sqrt(len(known))
    return Measure(
        runs=len(known),
        old=fmean(old for old, _ in known),
        new=fmean(new for _, new in known),
        difference=round(fmean(differences), 12),
        margin=margin,
    )


def _regressions(regressed: Sequence[Comparison]) -> Iterator[str]:
    if regressed:
        first = regressed[0]
        cause = first.new.error and first.new.error.message
        yield f"Runs that had completed now fail: {len(regressed):,}. For example, {first.run_id}: {cause}"


def _falls(scores: dict[str, Measure], tolerance: float) -> Iterator[str]:
    for name, score in scores.items():
        if -score.difference > tolerance:
            yield f"The mean of {name} fell from {score.old:.3f} to {score.new:.3f}, which is by over {tolerance:g}."


def _broken_evaluators(completed: Sequence[Comparison], scores: dict[str, Measure]) -> Iterator[str]:
    """One that fails on every run, or on more new runs than old ones, could be hiding a fall."""
    old_errors = Counter(name for result in completed for name in result.old_evaluator_errors)
    new_errors = Counter(name for result in completed for name in result.new_evaluator_errors)
    for name, count in new_errors.items():
        if name not in scores or count > old_errors[name]:
            example = next(each.new_evaluator_errors[name] for each in completed if name in each.new_evaluator_errors)
            yield f"The evaluator {name} could not score {count:,} of the new runs. {example}"
