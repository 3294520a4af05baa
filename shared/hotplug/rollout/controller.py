"""Takes a rollout's automatic steps: it aborts a candidate that is worse, and with `auto` widens one that is not."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import datetime
from time import monotonic

from hotplug.rollout.evidence import why_worse
from hotplug.types.base import utc_now
from hotplug.types.errors import Conflict, HotplugError, Unavailable
from hotplug.types.revisions import Change, RevisionInfo
from hotplug.types.rollouts import AUTO_STEPS, Rollout, RolloutStep, Tallies

log = logging.getLogger(__name__)

AUTHOR = "hotplug"
INTERVAL = 0.5
"""Seconds between looks at the tallies while nobody says that they have changed."""
REST = 4
"""After a look, it rests this many times as long as the look took, so that a busy fleet cannot keep it busy."""
PROMOTION_RETRY_SECONDS = 30


class RolloutController:
    """Watches the running rollout's tallies, and sends the changes that abort, widen or promote it.

    It keeps nothing that matters, and each step is a compare-and-set, so any number may run at once.
    """

    def __init__(
        self,
        read_head: Callable[[], Awaitable[RevisionInfo]],
        read_tallies: Callable[[Rollout], Awaitable[Tallies]],
        change: Callable[[Change], Awaitable[object]],
    ) -> None:
        self.tallies_changed = asyncio.Event()
        self._read_head = read_head
        self._read_tallies = read_tallies
        self._change = change
        self._promote_after = 0.0

    async def run(self) -> None:
        """Returns once no rollout is running."""
        while True:
            self.tallies_changed.clear()
            with suppress(Unavailable):
                began = monotonic()
                head = await self._read_head()
                rollout = head.running_rollout
                if rollout is None:
                    return
                tallies = await self._read_tallies(rollout)
                rest = min(REST * (monotonic() - began), INTERVAL)
                await self._take_step(head, rollout, tallies)
                await asyncio.sleep(rest)
            await self.wait()

    async def wait(self) -> None:
        """Until it is worth looking again."""
        with suppress(TimeoutError):
            async with asyncio.timeout(INTERVAL):
                await self.tallies_changed.wait()

    async def _take_step(self, head: RevisionInfo, rollout: Rollout, tallies: Tallies) -> None:
        if reason := why_worse(tallies):
            log.warning("Withdrawing revision %d. %s", rollout.candidate_revision, reason)
            await self._send(RolloutStep(action="abort", candidate=rollout.candidate_revision), reason)
        elif head.locked or head.migration or monotonic() < self._promote_after:
            return
        elif has_passed_step(rollout, tallies, utc_now()):
            percent = next((each for each in AUTO_STEPS if each > rollout.percent), None)
            reason = f"It did no worse in {tallies.runs_by_step[rollout.step]} runs at {rollout.percent:g}%."
            await self._send(
                RolloutStep(action="promote", percent=percent, candidate=rollout.candidate_revision), reason
            )

    async def _send(self, step: RolloutStep, reason: str) -> None:
        try:
            await self._change(Change(step=step, message=reason, author=AUTHOR))
        except Conflict:  # Someone else's step came first.
            pass
        except HotplugError as error:
            log.warning("The rollout could not %s, and will try again. %s", step.action, error.message)
            self._promote_after = monotonic() + PROMOTION_RETRY_SECONDS


def has_passed_step(rollout: Rollout, tallies: Tallies, now: datetime) -> bool:
    """Whether an automatic rollout may move on. Bad runs hold it back while there is nothing to compare them with."""
    if rollout.auto is None or (tallies.candidate.bad and not tallies.live.runs + tallies.earlier.runs):
        return False
    has_enough_runs = tallies.runs_by_step[rollout.step] >= rollout.auto.runs
    return has_enough_runs and (now - rollout.updated).total_seconds() >= rollout.auto.time
