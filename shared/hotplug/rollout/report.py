"""A rollout's tallies as people read them."""

from collections import Counter
from math import log

from hotplug.types.rollouts import Rollout, RolloutReport, Score, Side, Tallies, Tally

BUCKET_RATIO = 1.1
"""Bucket n of a latency histogram has the times that are nearest to this to the power n."""
SHORTEST_SECONDS = 1e-5


def latency_bucket(seconds: float) -> int:
    return round(log(max(seconds, SHORTEST_SECONDS), BUCKET_RATIO))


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
        p50_seconds=_quantile(tally.latency, 0.5),
        p95_seconds=_quantile(tally.latency, 0.95),
        cost_usd=tally.cost_usd.mean,
        scores={name: Score(mean=each.mean, count=each.count) for name, each in scores if each.mean is not None},
    )


def _quantile(histogram: Counter[int], share: float) -> float | None:
    remaining = share * histogram.total()
    for bucket in sorted(histogram):
        remaining -= histogram[bucket]
        if remaining <= 0:
            return round(BUCKET_RATIO**bucket, 6)
    return None
