"""A rollout in one process: the candidate's components, the count of runs, and the automatic steps."""

import asyncio
from collections.abc import Awaitable, Callable

from hotplug.extensions.facade import Extensions
from hotplug.local.host import LocalHost
from hotplug.registry.component_set import BuiltRevision, ComponentSet
from hotplug.registry.rollouts import NO_ROLLOUT
from hotplug.rollout.controller import RolloutController
from hotplug.rollout.counter import RunCounter, earlier_runs
from hotplug.rollout.report import report_of
from hotplug.support.tasks import Tasks
from hotplug.types.errors import NotFound
from hotplug.types.revisions import Change, RevisionInfo
from hotplug.types.rollouts import Rollout, RolloutReport, Tallies


class LocalRollouts:
    """Does for a `Registry` what the runtimes and the registry service do for a fleet's rollouts."""

    def __init__(
        self, host: LocalHost, component_set: ComponentSet, change: Callable[[Change], Awaitable[object]]
    ) -> None:
        self._host = host
        self._component_set = component_set
        self._controller = RolloutController(self._read_head, self._read_tallies, change)
        self._head = RevisionInfo()
        self._counter: RunCounter | None = None
        self._candidate: BuiltRevision | None = None
        self._facade: tuple[object, Extensions] | None = None
        """The candidate's, with the snapshot of the live extensions that it was made beside."""
        self._controlling: asyncio.Task[None] | None = None
        self._tasks = Tasks()

    def follow(self, head: RevisionInfo, candidate: BuiltRevision | None = None) -> None:
        """Call it after each commit. `candidate` comes with the one that starts a rollout."""
        self._head = head
        if head.rollout and candidate:
            self._start(head.rollout, candidate)
        if head.rollout and self._counter:
            self._counter.rollout = head.rollout
            self._host.worker.sides.follow(head.rollout, self._counter)
        if self._candidate and not head.running_rollout:
            self._candidate.users.release()
            self._candidate = self._facade = self._host.candidate = None

    def _start(self, rollout: Rollout, candidate: BuiltRevision) -> None:
        candidate.users.acquire()
        self._component_set.retire(candidate)
        self._candidate = candidate
        self._host.candidate = self._candidate_extensions
        self._counter = RunCounter(self._host.worker, rollout, self._tasks, self._controller.tallies_changed.set)
        self._tasks.spawn(self._count_earlier_runs(self._counter))
        if self._controlling is None or self._controlling.done():
            self._controlling = self._tasks.spawn(self._controller.run())

    async def _count_earlier_runs(self, counter: RunCounter) -> None:
        counter.tallies.earlier.add(await earlier_runs(self._host.worker, counter.rollout))

    def _candidate_extensions(self) -> Extensions:
        """They are made again whenever something, such as a subscription, is registered directly."""
        rollout = self._head.rollout
        snapshot = self._host.worker.extensions.pin()
        assert rollout
        assert self._candidate
        if self._facade is None or self._facade[0] is not snapshot:
            made = self._component_set.in_place_of_live(
                self._candidate, rollout.candidate_revision, rollout.candidate_digest
            )
            self._facade = snapshot, made
        return self._facade[1]

    async def _read_head(self) -> RevisionInfo:
        return self._head

    async def _read_tallies(self, rollout: Rollout) -> Tallies:
        assert self._counter
        return self._counter.tallies

    async def report(self) -> RolloutReport:
        await asyncio.sleep(0)  # A run that has just ended is counted by a task of its own.
        if self._counter is None:
            raise NotFound(NO_ROLLOUT)
        return report_of(self._counter.rollout, self._counter.tallies)

    async def aclose(self) -> None:
        await self._tasks.aclose()
