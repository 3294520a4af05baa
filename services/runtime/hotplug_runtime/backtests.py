"""Runs backtests' cases for their callers.

A case is a job in this worker's memory, which lasts for as long as its caller keeps asking about it. It has no effects,
so if it is lost, the caller simply has it run again. A trial with other code runs in a worker of its own.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from random import uniform

from hotplug.backtest.isolation import KINDS, entries_of_kinds
from hotplug.backtest.recording import for_export
from hotplug.backtest.runner import run_case, stored_case
from hotplug.extensions.facade import Extensions
from hotplug.nats import api
from hotplug.nats.connection import Silence, retry
from hotplug.nats.requester import ask
from hotplug.nats.trials import get_trial
from hotplug.scheduler.interface import Job
from hotplug.scheduler.worker import Worker
from hotplug.service.other_revisions import with_stores_of
from hotplug.service.revision_watcher import RevisionWatcher
from hotplug.service.worker_service import WorkerService
from hotplug.types.backtests import Case, CaseProgress, RunCase
from hotplug.types.errors import HotplugError, Unavailable
from hotplug.types.ids import STORE_KINDS
from hotplug.types.requests import RunRequest
from hotplug.types.revisions import Revision

BACKTEST = "backtest"
"""Asks one worker about a case, which it starts if it does not have it."""
LOWEST_PRIORITY = 5
REPLY_SECONDS = 1
"""A case that takes longer is reported to be in progress."""
ASK_TIMEOUT = 3
JOIN_SECONDS = 2
"""How long a new worker has, once it has loaded its code, to start answering."""
ABANDONED_SECONDS = 20
"""A case that nobody has asked about for this long is stopped."""
LINGER_SECONDS = 5
"""How long a trial stays built after a case, for the next."""
SLOT_PAUSE = 0.2


class Backtests:
    """One worker's part in backtests."""

    def __init__(self, service: WorkerService, watcher: RevisionWatcher, worker: Worker) -> None:
        self._service = service
        self._watcher = watcher
        self._worker = worker
        self._jobs: dict[str, asyncio.Task[CaseProgress | HotplugError]] = {}
        self._expiries: dict[str, asyncio.TimerHandle] = {}
        self._slots = asyncio.Semaphore(max(1, service.settings.slots // 2))
        """Half of the replica's, so that real runs find some free."""
        self._lost_worker: str | None = None
        """The last worker that was started for a trial, and then stopped answering."""

    @property
    def cases_held(self) -> int:
        """While there are any, a worker that is not live must not take itself to be idle."""
        return 0 if self._service.is_live else len(self._jobs)

    async def start(self) -> None:
        await self._service.listen_in_any_role(self._subject(self._service.worker_id), RunCase, self._progress)

    async def serve(self) -> None:
        """For the live worker."""
        await self._service.answer(api.EXPORT_CASE, self._export)
        await self._service.answer(api.RUN_CASE, self._answer)

    async def _export(self, request: RunRequest) -> Case:
        return for_export(await stored_case(self._worker, request.run_id))

    async def _answer(self, request: RunCase) -> CaseProgress:
        """Any runtime may get the request. If the worker that had the case is gone, it starts again here."""
        if request.worker and request.worker != self._service.worker_id:
            with suppress(Unavailable):
                return await self._ask(request.worker, request)
        return await self._progress(request)

    async def _ask(self, worker: str, request: RunCase) -> CaseProgress:
        return await ask(self._service.nats, self._subject(worker), request, CaseProgress, ASK_TIMEOUT)

    def _subject(self, worker: str) -> str:
        return self._service.nats.names.of_replica(worker, BACKTEST)

    # Jobs

    async def _progress(self, request: RunCase) -> CaseProgress:
        if request.id in self._jobs:
            self._expiries[request.id].cancel()
        else:
            self._jobs[request.id] = self._service.tasks.spawn(self._outcome(request))
        job = self._jobs[request.id]
        self._expiries[request.id] = asyncio.get_running_loop().call_later(ABANDONED_SECONDS, self._drop, request.id)

        await asyncio.wait([job], timeout=REPLY_SECONDS)
        if not job.done():
            return CaseProgress(worker=self._service.worker_id)
        self._drop(request.id)
        outcome = Unavailable("The worker is stopping.") if job.cancelled() else job.result()
        if isinstance(outcome, HotplugError):
            raise outcome
        return outcome

    def _drop(self, job_id: str) -> None:
        if job := self._jobs.pop(job_id, None):
            job.cancel()
            self._expiries.pop(job_id).cancel()

    async def _outcome(self, request: RunCase) -> CaseProgress | HotplugError:
        try:
            async with self._place_of(request.trial) as place, self._slot(request.id):
                self._service.tasks.spawn(self._linger(request.trial))
                if isinstance(place, str):
                    return await self._run_in(place, request)
                with place.pin() as trial:
                    comparison = await run_case(self._worker, trial, request)
        except HotplugError as error:
            return error
        return CaseProgress(worker=self._service.worker_id, comparison=comparison, is_gone=comparison is None)

    @asynccontextmanager
    async def _slot(self, job_id: str) -> AsyncIterator[None]:
        """Waits until the scheduler has no run ahead of one of the lowest priority. The live worker does so for all."""
        job = Job(f"{BACKTEST}-{job_id}", BACKTEST, LOWEST_PRIORITY, 1)
        async with self._slots, AsyncExitStack() as lease:
            while self._service.is_live:
                if self._worker.free_slots:
                    with suppress(Unavailable):
                        await lease.enter_async_context(self._worker.leased(job))
                        break
                await asyncio.sleep(SLOT_PAUSE * uniform(0.5, 1.5))
            yield

    async def _run_in(self, worker: str, request: RunCase) -> CaseProgress:
        while True:
            try:
                progress = await retry(partial(self._ask, worker, request), JOIN_SECONDS)
            except Unavailable as error:
                if isinstance(error, Silence) and any(other.id == worker for other in self._service.roster.workers):
                    continue  # It is only busy. The supervisor ends one that hangs.
                self._lost_worker = worker
                raise Unavailable("The worker with the backtest's code has stopped. See the runtime's log.") from None
            if progress.is_done:
                return progress

    # Trials

    def _place_of(self, trial: str) -> AbstractAsyncContextManager[Extensions | str]:
        """The trial as it is built here, or else the id of the worker that has its code. Cases share it."""
        fingerprint = f"trial {trial} {self._lost_worker}".encode()
        pool = self._watcher.builder.component_builder.host.pool
        return pool.using("The trial", fingerprint, partial(self._prepare, trial))

    async def _linger(self, trial: str) -> None:
        with suppress(HotplugError):
            async with self._place_of(trial):
                await asyncio.sleep(LINGER_SECONDS)

    async def _prepare(self, trial: str, closing: AsyncExitStack) -> Extensions | str:
        watcher = self._watcher
        await watcher.catch_up()  # A worker that has just started has no stores yet to find the runs in.
        stated = await get_trial(watcher.log.bundles, trial)
        entries = entries_of_kinds(stated, (*KINDS, *STORE_KINDS))
        code = watcher.loader.code_of(entries)
        if code and watcher.loader.code not in (code, watcher.loader.code_of(stated)):
            return await self._worker_for(code, Revision(entries=entries))
        component_set = watcher.builder.component_set
        built = await component_set.build(with_stores_of(component_set.live.entries, entries))
        closing.push_async_callback(component_set.close, built)
        return component_set.facade_for(built, 0, None, debug=False)

    async def _worker_for(self, code: str, revision: Revision) -> str:
        if not self._service.is_live:
            raise Unavailable("This worker has other code than the trial.")
        purpose = f"{BACKTEST} {code}"
        for other in self._service.roster.ready_for(purpose):
            if other != self._lost_worker:
                return other
        worker, _ = await self._watcher.loader.start_worker("on_demand", revision, purpose=purpose)
        return worker
