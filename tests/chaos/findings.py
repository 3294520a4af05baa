"""The promises of docs/promises.md, and the tally of how each has fared."""

from collections import Counter, defaultdict
from enum import IntEnum

SHOWN_BREACHES = 5
"""Of each promise."""


class Promise(IntEnum):
    TOGETHER = 1
    ONE_REVISION_A_RUN = 2
    EVERY_INVOKE_ENDS = 3
    STEPS_NEVER_REPEAT = 4
    ONE_OWNER = 5
    THREADS_STAY_WHOLE = 6
    EVENTS_CAN_BE_TRUSTED = 7
    SECRETS_STAY_PUT = 8
    A_SWAP_LOSES_NO_DATA = 9
    WAITING_IS_FREE_AND_FAIR = 10
    OUTAGES_DELAY_RUNS = 11
    TIME_IS_DURABLE = 12
    BAD_CODE_COSTS_ONE_WORKER = 13
    WHAT_WAS_APPROVED_RUNS = 14
    A_USER_REACHES_ONLY_THEIR_OWN = 15
    A_BUDGET_HOLDS = 16
    A_BACKTEST_HAS_NO_EFFECTS = 17
    FULL_IS_NOT_STUCK = 18

    @property
    def label(self):
        return f"{self.value}. {self.name.replace('_', ' ').capitalize()}"


class Findings:
    """What the checks found. A case is one thing that was looked at, such as a run, a thread or a request."""

    def __init__(self):
        self.cases = Counter()
        """By promise, and by the kind of case."""
        self.breaches = defaultdict(list)
        """By promise, a sentence for each case that broke it."""
        self.seen = Counter()
        """What else happened, for the reader of the report."""
        self.blows = Counter()

    def check(self, promise, kind, name, faults, *, exercised=True):
        """Counts one case, which broke the promise if it has any `faults`.

        A case that was not `exercised` could hardly have broken it, and so counts only if it did.
        """
        faults = list(faults)
        if exercised or faults:
            self.cases[promise, kind] += 1
        if faults:
            self.breaches[promise].append(f"{name}: {'; '.join(faults)}")

    def expect(self, promise, kind, name, holds, fault):
        """Like `check`, for a case with one condition."""
        self.check(promise, kind, name, [] if holds else [fault])

    def kinds_of(self, promise):
        return {kind: count for (its_promise, kind), count in self.cases.items() if its_promise == promise}

    def cases_of(self, promise):
        return sum(self.kinds_of(promise).values())

    def untried(self, promises):
        return [promise for promise in sorted(promises) if not self.cases_of(promise)]

    def report(self, promises):
        """Its lines: the first breaches, and then a table of those promises."""
        for promise, breaches in sorted(self.breaches.items()):
            for breach in breaches[:SHOWN_BREACHES]:
                yield f"BROKEN {promise.label}. {breach[:1500]}"
        yield f"{self.blows.total()} blows: {dict(sorted(self.blows.items()))}"
        yield f"Seen: {dict(sorted(self.seen.items()))}"
        yield "| Promise | Breaches | Cases |\n|---|--:|---|"
        for promise in sorted({*promises, *self.breaches}):
            cases = ", ".join(f"{count:,} {kind}" for kind, count in self.kinds_of(promise).items())
            yield f"| {promise.label} | {len(self.breaches.get(promise, ())):,} | {cases or 'NONE'} |"
