"""How good the automatic abort is, by a seeded simulation. It asks the real test after every run.

HOTPLUG_BENCH_ROLLOUTS is the number of rollouts for each row.
"""

import os
import random
from statistics import median

from hotplug.rollout.counter import EARLIER_RUNS
from hotplug.rollout.evidence import Losses, has_lower_scores, has_more_bad_runs
from hotplug.types.rollouts import Sum
from tests.bench.common import Row


def runs_until_abort(chance, share, live_rate, candidate_rate, *, earlier=EARLIER_RUNS, earlier_rate=None, runs=10_000):
    """How many runs the candidate had when it was withdrawn. None if it lasted for `runs` on both sides together."""
    before = Losses(earlier, sum(chance.random() < (earlier_rate or live_rate) for _ in range(earlier)))
    live_runs = live_bad = new_runs = new_bad = 0
    for _ in range(runs):
        if chance.random() < share:
            new_runs += 1
            new_bad += chance.random() < candidate_rate
        else:
            live_runs += 1
            live_bad += chance.random() < live_rate
        if has_more_bad_runs(Losses(new_runs, new_bad), Losses(live_runs, live_bad), before):
            return new_runs
    return None


def scores_until_abort(chance, live_mean, candidate_mean, runs=1000):
    """The same for a score of 0 or 1 that both sides get equally often."""
    live, candidate = Sum(), Sum()
    for _ in range(runs):
        live.add(chance.random() < live_mean)
        candidate.add(chance.random() < candidate_mean)
        if has_lower_scores(candidate, live, 1):
            return candidate.count
    return None


def within(counts, limit):
    return sum(count is not None and count <= limit for count in counts) / len(counts)


def summary(counts):
    withdrawn = [count for count in counts if count]
    said = f"{len(withdrawn):,} of {len(counts):,} withdrawn"
    return f"{said}, after {median(withdrawn):g} runs in the median" if withdrawn else said


async def measure():
    size, chance, rows = int(os.environ.get("HOTPLUG_BENCH_ROLLOUTS", "1000")), random.Random(1), []
    for share, earlier in ((0.05, EARLIER_RUNS), (0.5, EARLIER_RUNS), (1, EARLIER_RUNS), (0.05, 0), (0.5, 0)):
        counts = [runs_until_abort(chance, share, 0.01, 0.5, earlier=earlier) for _ in range(size)]
        title = f"Canary at {share:.0%} with {earlier} earlier runs: 50% bad against 1%"
        value = f"{summary(counts)}; {within(counts, 20):.1%} within 20"
        rows.append(Row(title, value, "within 20 runs, 95 times in 100", within(counts, 20) >= 0.95))
    for rate in (0.1, 0.03):
        counts = [runs_until_abort(chance, 0.25, 0.01, rate) for _ in range(size)]
        rows.append(Row(f"Canary at 25%: {rate:.0%} bad against 1%", summary(counts)))
    for share, rate in ((0.05, 0.01), (0.5, 0.01), (0.25, 0.2)):
        counts = [runs_until_abort(chance, share, rate, rate) for _ in range(size)]
        title = f"Canary at {share:.0%}: both {rate:.0%} bad, 10,000 runs"
        rows.append(Row(title, summary(counts), "under 1%", within(counts, 10_000) < 0.01))
    for share in (0.05, 0.5):
        counts = [runs_until_abort(chance, share, 0.5, 0.5, earlier_rate=0.01, runs=1000) for _ in range(size)]
        rows.append(Row(f"Canary at {share:.0%}: both go from 1% to 50% bad as it starts, 1,000 runs", summary(counts)))
    for mean in (0.6, 0.9):
        counts = [scores_until_abort(chance, 0.9, mean) for _ in range(size)]
        rows.append(Row(f"Canary: a score of {mean} against 0.9, 1,000 on each side", summary(counts)))
    return rows
