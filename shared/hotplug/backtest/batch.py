"""Chooses a backtest's cases, and runs them side by side within its cap on cost."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from hashlib import blake2b
from heapq import nsmallest
from typing import TypeAlias

from hotplug.backtest.report import report_of
from hotplug.types.backtests import BacktestOptions, BacktestReport, Case, Comparison
from hotplug.types.errors import InvalidRequest

Chosen: TypeAlias = Case | str
"""A case, or the id of a run to make one of."""
OnProgress: TypeAlias = Callable[[int, int], object]
"""Given how many cases are done, and how many there are."""


def sample_of(chosen: Sequence[Chosen], size: int | None) -> Sequence[Chosen]:
    """It goes by a hash of each run's id, so that two backtests of the same runs can be compared."""

    def rank(each: Chosen) -> bytes:
        run_id = each if isinstance(each, str) else each.run_id
        return blake2b(run_id.encode(), digest_size=8).digest()

    return nsmallest(size, chosen, key=rank) if size else chosen


class Batch:
    """One backtest in progress. `run_case` gives None for a run that is gone."""

    def __init__(
        self,
        chosen: Sequence[Chosen],
        options: BacktestOptions,
        run_case: Callable[[Chosen], Awaitable[Comparison | None]],
    ) -> None:
        self._chosen = chosen
        self._options = options
        self._run_case = run_case
        self._results: dict[int, Comparison] = {}
        self._running: set[asyncio.Task[None]] = set()
        self._started = 0
        self._spent_usd = 0.0
        self._has_unpriced = False

    async def run(self, on_progress: OnProgress | None) -> BacktestReport:
        try:
            while True:
                if on_progress:
                    on_progress(self._started - len(self._running), len(self._chosen))
                while self._may_start_another():
                    self._running.add(asyncio.create_task(self._run_one(self._started)))
                    self._started += 1
                if not self._running:
                    break
                done, _ = await asyncio.wait(self._running, return_when=asyncio.FIRST_COMPLETED)
                await asyncio.gather(*done)
                self._running -= done
        finally:
            for task in self._running:
                task.cancel()
            await asyncio.gather(*self._running, return_exceptions=True)
        results = [self._results[index] for index in sorted(self._results)]
        return report_of(results, len(self._chosen) - len(results), self._notes(), self._options.tolerance)

    async def _run_one(self, index: int) -> None:
        if result := await self._run_case(self._chosen[index]):
            self._results[index] = result
            self._spent_usd += result.spent_usd or 0
            self._has_unpriced |= result.spent_usd is None

    def _may_start_another(self) -> bool:
        running = len(self._running)
        max_cost = self._options.max_cost
        if self._started == len(self._chosen) or running >= self._options.concurrency:
            return False
        if max_cost is None:
            return True
        if not self._results:
            return running == 0
        if self._has_unpriced:
            raise InvalidRequest(
                "A model has no known price, so the cap on cost cannot be kept. Give it `prices`, or use a sample."
            )
        if running > len(self._results):  # The mean of a few runs says little about many.
            return False
        mean = self._spent_usd / len(self._results)
        return self._spent_usd + mean * (running + 1) <= max_cost

    def _notes(self) -> list[str]:
        notes = []
        if gone := self._started - len(self._results):
            notes.append(f"{gone:,} of the runs had expired, were deleted, or had lost their history to a rewind.")
        if left := len(self._chosen) - self._started:
            notes.append(f"The cap of ${self._options.max_cost:g} was reached, so {left:,} of the runs were left out.")
        if not self._chosen:
            notes.append("No run matches, so nothing was tested.")
        return notes
