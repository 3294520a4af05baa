"""Whether the candidate is worse than the live revision beyond chance, by a test that may be repeated after every run.

Each run has a *loss* from 0 to 1: whether it was bad, or 1 less its score. The *evidence* against the candidate is a
ratio of two likelihoods of the losses so far:

- above, that each side has a mean loss of its own, averaged over a Beta prior for each;
- below, the best that any two means can do if the candidate's is no higher than the live revision's.

If the candidate is really no worse, the ratio stays below a non-negative supermartingale that starts at 1. By Ville's
inequality, the chance that it *ever* reaches 1/p is then at most p, however often it is looked at and however the
runs are shared out. This is "universal inference" (Wasserman, Ramdas and Balakrishnan, 2020). It holds for losses
between 0 and 1 too, since the likelihood ratio of one run is convex in its loss.

Bad runs are compared with the live revision's runs from just before the rollout too. Trouble that hits both sides would
then seem the candidate's fault, so two more conditions guard against that. They can only make an abort rarer.
"""

from math import lgamma, log
from typing import NamedTuple

from hotplug.types.rollouts import Sum, Tallies

FALSE_ALARM_RATE = 0.01
"""The most often that a rollout of a candidate which is no worse is aborted. Bad runs get half, and scores the rest."""
MIN_BAD_RUNS = 5
"""By then, trouble that hits both sides has usually shown on the live one."""
MIN_RATIO_MEANWHILE = 20
"""Once the live side has a bad run, the runs since the start must alone make a worse candidate so much likelier."""


class Losses(NamedTuple):
    """A number of runs and the sum of their losses, each from 0 (good) to 1 (bad)."""

    runs: int
    total: float

    def plus(self, other: "Losses") -> "Losses":
        return Losses(self.runs + other.runs, self.total + other.total)

    def is_above(self, other: "Losses") -> bool:
        """Whether its mean is above the other's."""
        return self.total * other.runs > other.total * self.runs


class Prior(NamedTuple):
    """A Beta distribution. Any choice keeps the test valid, and one near the truth makes it faster."""

    alpha: float
    beta: float


ANY_MEAN = Prior(0.5, 0.5)
SELDOM_BAD = Prior(0.5, 10)


def why_worse(tallies: Tallies) -> str | None:
    """In words, if the candidate is worse beyond chance."""
    candidate = tallies.candidate
    live = tallies.live
    earlier = tallies.earlier
    if has_more_bad_runs(*(Losses(each.runs, each.bad) for each in (candidate, live, earlier))):
        return (
            f"{candidate.bad} of the candidate's {candidate.runs} runs failed or had a tool's error, "
            f"against {live.bad + earlier.bad} of the live revision's {live.runs + earlier.runs}."
        )
    names = [name for name in candidate.scores if name in live.scores]
    for name in names:
        new = candidate.scores[name]
        old = live.scores[name]
        if has_lower_scores(new, old, len(names)):
            return (
                f"The candidate's mean score for {name!r} is {new.mean:.2f} over {new.count} runs, "
                f"against the live revision's {old.mean:.2f} over {old.count}."
            )
    return None


def has_more_bad_runs(candidate: Losses, live: Losses, earlier: Losses) -> bool:
    if candidate.total < MIN_BAD_RUNS or not _is_worse(candidate, live.plus(earlier), SELDOM_BAD, FALSE_ALARM_RATE / 2):
        return False
    if not live.total:
        return True
    apart = _log_best_likelihood(candidate) + _log_best_likelihood(live)
    return candidate.is_above(live) and apart - _log_best_likelihood(candidate.plus(live)) >= log(MIN_RATIO_MEANWHILE)


def has_lower_scores(candidate: Sum, live: Sum, names: int) -> bool:
    """`names` is the number of scores that are being compared."""
    return _is_worse(_shortfall(candidate), _shortfall(live), ANY_MEAN, FALSE_ALARM_RATE / 2 / names)


def _shortfall(scores: Sum) -> Losses:
    """A score that was replaced can leave a total out of range, if the worker that counted the first one has died."""
    return Losses(scores.count, min(max(scores.count - scores.total, 0), scores.count))


def _is_worse(candidate: Losses, live: Losses, live_prior: Prior, false_alarm_rate: float) -> bool:
    if not candidate.is_above(live):
        return False
    apart = _log_average_likelihood(candidate, ANY_MEAN) + _log_average_likelihood(live, live_prior)
    together = _log_best_likelihood(candidate.plus(live))
    return apart - together >= -log(false_alarm_rate)


def _log_average_likelihood(losses: Losses, prior: Prior) -> float:
    return _log_beta(prior.alpha + losses.total, prior.beta + losses.runs - losses.total) - _log_beta(*prior)


def _log_best_likelihood(losses: Losses) -> float:
    return sum(part * log(part / losses.runs) for part in (losses.total, losses.runs - losses.total) if part > 0)


def _log_beta(alpha: float, beta: float) -> float:
    return lgamma(alpha) + lgamma(beta) - lgamma(alpha + beta)
