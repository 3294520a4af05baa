"""A worker's part in a rollout. The live workers count the runs of both sides, and keep their counts in NATS."""

import asyncio
from contextlib import suppress
from functools import partial

from hotplug.nats import tallies
from hotplug.nats.connection import retry
from hotplug.nats.requester import ask
from hotplug.rollout.counter import RunCounter, earlier_runs
from hotplug.scheduler.worker import Worker
from hotplug.service.revision_watcher import RevisionWatcher
from hotplug.service.worker_service import WorkerService
from hotplug.types.base import Record
from hotplug.types.errors import HotplugError, Unavailable
from hotplug.types.requests import RunRequest
from hotplug.types.rollouts import Rollout, Tallies
from hotplug.types.runs import RunRecord

COUNT = "count"
"""Asks any live worker to count a run that has ended in a worker of other code."""
STORE_INTERVAL = 0.02
"""Seconds between two stores of the tallies. A worker that dies loses what it has counted since the last."""


class FleetRollouts:
    """Tells the worker of each step of a rollout, and is its `RunObserver` meanwhile."""

    def __init__(self, service: WorkerService, watcher: RevisionWatcher, worker: Worker) -> None:
        self._service = service
        self._nats = service.nats
        self._watcher = watcher
        self._worker = worker
        self._counter: RunCounter | None = None
        self._unstored: set[RunCounter] = set()
        self._storing: asyncio.Task[None] | None = None

    async def start(self) -> None:
        service = self._service
        self._watcher.on_commit.append(self._follow)
        if service.is_live:
            await service.listen(self._nats.names.internal(COUNT), RunRequest, self._count, queue=service.name)

    def _follow(self) -> None:
        rollout = self._watcher.built.rollout if self._watcher.built else None
        self._worker.sides.follow(rollout, self)
        if rollout and self._counter and self._counter.rollout.id == rollout.id:
            self._counter.rollout = rollout
        elif rollout and rollout.state == "running" and self._service.is_live:
            self._counter = RunCounter(self._worker, rollout, self._service.tasks, self._store_soon)
            self._service.tasks.spawn(retry(partial(self._count_earlier_runs, rollout)))
        else:
            self._counter = None

    async def _count_earlier_runs(self, rollout: Rollout) -> None:
        if not await tallies.has(self._nats, rollout, tallies.EARLIER):
            earlier = Tallies(earlier=await earlier_runs(self._worker, rollout))
            await tallies.put(self._nats, rollout, tallies.EARLIER, earlier)

    # What becomes of runs

    def ended(self, record: RunRecord) -> None:
        if self._counter:
            self._counter.ended(record)
        else:
            self._service.tasks.spawn(self._pass_on(record))

    def could_not_start(self) -> None:
        if self._counter:
            self._counter.could_not_start()

    def scored(self, record: RunRecord, name: str, value: float) -> None:
        if self._counter:
            self._counter.scored(record, name, value)

    async def _pass_on(self, record: RunRecord) -> None:
        """It asks once, since a run that is left out does less harm than one that counts twice."""
        with suppress(HotplugError):
            await ask(self._nats, self._nats.names.internal(COUNT), RunRequest(run_id=record.run_id), Record, timeout=2)

    async def _count(self, request: RunRequest) -> Record:
        if self._counter is None or self._counter.rollout.state != "running":
            await self._watcher.catch_up()
        if counter := self._counter:
            with self._worker.queries() as queries:
                counter.ended(await queries.states.get_run(request.run_id))
        return Record()

    # Storing the tallies

    def _store_soon(self) -> None:
        if self._counter:
            self._unstored.add(self._counter)
        if self._storing is None or self._storing.done():
            self._storing = self._service.tasks.spawn(self._store())

    async def _store(self) -> None:
        while self._unstored:
            counter = self._unstored.pop()
            try:
                await tallies.put(self._nats, counter.rollout, self._service.worker_id, counter.tallies)
            except Unavailable:
                self._unstored.add(counter)
                await asyncio.sleep(1)
            await asyncio.sleep(STORE_INTERVAL)
