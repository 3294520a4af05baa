"""A rollout's tallies as people read them."""

from hotplug.types.latency import quantile
from hotplug.types.rollouts import Rollout, RolloutReport, Score, Side, Tallies, Tally


def report_of(rollout: Rollout, tallies: Tallies) -> RolloutReport:
    return RolloutReport(
        **dict(rollout),
        live=_side(rollout.live_revision, tallies.live),
        candidate=_side(rollout.candidate_revision, tallies.candidate),
        earlier=_side(rollout.live_revision, tallies.earlier),
        runs_at_step=tallies.runs_by_step[rollout.step],
    )


def _side(revision: int, tally: Tally) -> Side:
    scores = sorted(tally.scores.items())
    return Side(
        revision=revision,
        runs=tally.runs,
        failed=tally.failed,
        tool_errors=tally.tool_errors,
        bad=tally.bad,
        p50_seconds=quantile(tally.latency, 0.5),
        p95_seconds=quantile(tally.latency, 0.95),
        cost_usd=tally.cost_usd.mean,
        scores={name: Score(mean=each.mean, count=each.count) for name, each in scores if each.mean is not None},
    )
