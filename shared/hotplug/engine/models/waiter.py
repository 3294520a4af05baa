"""How a model call waits for its providers, and for how long. What it has been through outlasts the attempt."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime, timedelta
from random import uniform
from typing import NamedTuple

from hotplug.engine.scope import Scope
from hotplug.engine.waiting.waits import Wait
from hotplug.types.gates import GateWait
from hotplug.types.runs import Waiting, WaitReason
from hotplug.types.steps import Step

MIN_BACKOFF = 2
"""Longer than the time between probes, so that a different run makes the next."""
MAX_BACKOFF = 12


class Outage(NamedTuple):
    """A provider that a call has found unavailable."""

    wait: GateWait
    """Where the call would wait for it."""
    retry_after: float | None = None
    """The seconds that the provider has asked for, if any."""


class ProviderWaiter:
    """Does one model call's waiting. It counts the call's failures, and knows when its outage began."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._mark = f"waited.{scope.tree.record.run_id}"  # A retry of the run starts afresh.
        self.failures: Counter[str] = Counter()
        """By provider."""
        self._outage_began: datetime | None = None
        if stored := scope.tree.journal.find("mark", scope.key, self._mark):
            self.failures.update(stored.value["failures"])
            if began := stored.value["outage_began"]:
                self._outage_began = datetime.fromisoformat(began)

    @property
    def outage_wait(self) -> float:
        scope = self._scope
        if scope.policy.outage_wait is not None:
            return scope.policy.outage_wait
        config = scope.tree.config
        if scope.fails_fast or (config and config.fail_fast):
            return 0
        return scope.tree.gates.default_outage_wait

    def deadline(self) -> datetime:
        """When the call gives up on an outage. Asking starts the clock."""
        self._outage_began = self._outage_began or self._scope.tree.journal.now()
        return self._outage_began + timedelta(seconds=self.outage_wait)

    def seconds_left(self) -> float:
        return (self.deadline() - self._scope.tree.journal.now()).total_seconds()

    def worth_waiting_for(self, outages: Sequence[Outage]) -> list[Outage]:
        """Those that may be over before the call gives up."""
        seconds_left = self.seconds_left()
        return [outage for outage in outages if (outage.retry_after or 0) < seconds_left]

    async def wait_out(self, outages: Sequence[Outage]) -> None:
        """Waits until a gate calls, the call's next try is due, or it is time to give up."""
        next_tries = [self._next_try(outage.retry_after) for outage in outages if outage.wait.kind == "backoff"]
        until = min([*next_tries, self.deadline()])
        await self.wait("provider", until, [outage.wait for outage in outages])

    def _next_try(self, retry_after: float | None) -> datetime:
        """For a call that has failed by itself. The pauses grow with the outage."""
        waited = self.outage_wait - self.seconds_left()
        backoff = min(max(waited / 2, MIN_BACKOFF), MAX_BACKOFF)
        pause = max(backoff, retry_after or 0) * uniform(1, 1.25)
        return min(self._scope.tree.journal.now() + timedelta(seconds=pause), self.deadline())

    async def wait(self, reason: WaitReason, until: datetime | None, gates: Sequence[GateWait]) -> None:
        """Parks the run in the gates' lines. While other branches work, it returns when it is time to ask again."""
        scope = self._scope
        journal = scope.tree.journal
        scope.suspend_if_stopping()
        ask_again: datetime | None = journal.now().replace(microsecond=0) + timedelta(seconds=1)
        if any(each.kind == "backoff" for each in gates):
            ask_again = until
        if await journal.waits.in_place(scope.key, Wait(Waiting(reason=reason, until=ask_again))):
            return
        if self.failures or self._outage_began:
            began = self._outage_began and self._outage_began.isoformat()
            value = {"failures": dict(self.failures), "outage_began": began}
            journal.add_step(Step("mark", scope.key, self._mark, value=value))
        scope.suspend(reason, until, gates=tuple(gates))
