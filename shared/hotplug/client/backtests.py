"""Backtests: the same in process and through a `Client`."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager
from os import PathLike
from secrets import token_hex
from typing import TypeAlias, Unpack

from hotplug.backtest.batch import Batch, Chosen, OnProgress, sample_of
from hotplug.backtest.files import read_cases
from hotplug.manifest.manifest import Manifest, ManifestLike
from hotplug.types.backtests import BacktestOptions, BacktestReport, Case, Comparison, RunCase
from hotplug.types.base import Json
from hotplug.types.errors import InvalidRequest
from hotplug.types.parsing import read
from hotplug.types.requests import MAX_PAGE_SIZE, ListRuns
from hotplug.types.run_filter import RunFilter, RunFilterOptions
from hotplug.types.runs import FINISHED, RunPage, Status

OpenTrial: TypeAlias = tuple[str, Callable[[RunCase], Awaitable[Comparison | None]]]
"""A trial's id, and what runs a case on it."""


class BacktestCommands(ABC):
    """A base of `Registry` and `Client`. A backtest keeps no state in the fleet: its caller hands out each case."""

    @abstractmethod
    async def case(self, run_id: str) -> Case:
        """A run that has ended, as `hotplug runs --export` writes it."""

    @abstractmethod
    async def _list_runs(self, request: ListRuns) -> RunPage: ...

    @abstractmethod
    def _trial(self, manifest: Manifest, **change: Json) -> AbstractAsyncContextManager[OpenTrial]:
        """The revision that applying the manifest would make, ready to run cases until the block ends.

        `change` has more fields of the `Change`.
        """

    async def backtest(
        self,
        manifest: "ManifestLike | None" = None,
        *,
        cases: Iterable[Case] | str | PathLike[str] | None = None,
        status: Status | None = None,
        sample: int | None = None,
        tolerance: float = 0.05,
        max_cost: float | None = None,
        concurrency: int = 32,
        prune: bool = False,
        on_revision: int | None = None,
        on_progress: OnProgress | None = None,
        **filters: Unpack[RunFilterOptions],
    ) -> BacktestReport:
        """Runs past runs again as if `manifest` had been applied, with no effects, and compares.

        They are those that match the filters of `runs`, or else `cases`, which may be a file's path. With no manifest
        they run on the live revision. `on_revision`, such as a rollout's candidate, takes the live one's place.
        See `BacktestOptions` for the rest.
        """
        given = {"sample": sample, "tolerance": tolerance, "max_cost": max_cost, "concurrency": concurrency}
        options = read(BacktestOptions, given | {"filters": {"status": status, **filters}})
        chosen = sample_of(await self._choose(cases, options.filters), options.sample)
        async with self._trial(Manifest.of(manifest or {}), prune=prune, rollback=on_revision) as (trial, run_case):

            def run(each: Chosen) -> Awaitable[Comparison | None]:
                if isinstance(each, str):
                    return run_case(RunCase(id=token_hex(8), trial=trial, run_id=each))
                return run_case(RunCase(id=token_hex(8), trial=trial, case=each))

            return await Batch(chosen, options, run).run(on_progress)

    async def _choose(self, cases: Iterable[Case] | str | PathLike[str] | None, filters: RunFilter) -> list[Chosen]:
        if cases is None:
            return [run_id async for run_id in self.ended_runs(filters)]
        if filters != RunFilter():
            raise InvalidRequest("Filters choose among stored runs, and not among cases. Give one or the other.")
        return list(read_cases(cases) if isinstance(cases, str | PathLike) else cases)

    async def ended_runs(self, filters: RunFilter) -> AsyncIterator[str]:
        """The ids of the runs that can be cases, newest first. Cancelled ones count only if `status` asks for them."""
        if filters.status not in (None, *FINISHED):
            raise InvalidRequest("Only a run that has ended can be a case. Change the status, or leave it out.")
        statuses = [filters.status] if filters.status else ["completed", "failed"]
        request = ListRuns(**dict(filters), limit=MAX_PAGE_SIZE)
        while True:
            page = await self._list_runs(request)
            for run in page.runs:
                if run.status in statuses:
                    yield run.run_id
            if page.next is None:
                return
            request = request.replace(after=page.next)
