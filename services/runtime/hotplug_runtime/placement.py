"""Which of a replica's workers carries a run.

The live worker claims them all, and passes on those that need other code, or that may kill their host.
"""

import asyncio
import os
import sys
import threading
from collections import OrderedDict
from contextlib import suppress
from mmap import mmap
from time import monotonic
from typing import NamedTuple

from hotplug.engine.records.states import crashes_of
from hotplug.events.observers import CURRENT_RUN
from hotplug.nats.connection import retry
from hotplug.nats.requester import ask
from hotplug.scheduler.interface import Claim, WrongWorker
from hotplug.scheduler.worker import BUILD_RETRY_SECONDS, Worker
from hotplug.service.revision_watcher import RevisionWatcher
from hotplug.service.worker_service import WorkerService
from hotplug.supervisor.messages import Died
from hotplug.supervisor.process import LAST_RUN_BYTES
from hotplug.types.base import Record
from hotplug.types.errors import ChangeRefused, HotplugError, NotFound, Unavailable
from hotplug.types.runs import RunRecord

TAKE = "take"
"""Tells a worker that a run's lease is now its own."""
QUARANTINE_AFTER_CRASHES = 2
"""Such runs leave the live worker, and go on together in one that notes which of them it is executing."""
SUSPECTS_IDLE_SECONDS = 3
"""After so long without a run, a worker for isolated runs exits."""
REMEMBERED_REVISIONS = 1000

_QUARANTINE = "quarantine"


class _Take(Record):
    """The request on `TAKE`."""

    claim: Claim


class _WorkerKind(NamedTuple):
    """The kind of worker that a run needs."""

    code: str
    isolation: str = ""
    """Empty for an ordinary run. Otherwise the run is in quarantine with others, or alone."""

    def __str__(self) -> str:
        return f"{self.code}:{self.isolation}"


class Placement:
    """Decides where each run belongs, and has the workers started that are needed for that."""

    def __init__(self, service: WorkerService, watcher: RevisionWatcher, worker: Worker) -> None:
        self._service = service
        self._watcher = watcher
        self._worker = worker
        self._code_versions: OrderedDict[tuple[int, str | None], str] = OrderedDict()
        """By a revision's number and digest."""
        self._reading = asyncio.Lock()
        self._starts: dict[_WorkerKind, asyncio.Task[str | HotplugError]] = {}
        self._passed_on: dict[str, float] = {}
        """When the runs were passed on that the other workers may not have reported yet."""

    async def start(self) -> None:
        service = self._service
        service.roster.on_change.append(self._count_runs_elsewhere)
        await service.listen_in_any_role(self._take_subject(service.worker_id), _Take, self._take)
        isolation = service.welcome.order.purpose.partition(":")[2]
        if isolation:
            service.idle_seconds = min(service.idle_seconds, SUSPECTS_IDLE_SECONDS)
        if isolation == _QUARANTINE:
            _keep_track_of_runs(service.last_run_file)

    def is_plainly_here(self, record: RunRecord) -> bool:
        """True for a run of the live revision in the live worker, which is nearly every run."""
        on_live_revision = record.revision is None or record.revision_digest == self._worker.extensions.digest
        return on_live_revision and self._service.is_live and not self._isolation(record)

    async def require_here(self, record: RunRecord) -> None:
        """Raises `WrongWorker` unless this worker should carry the run. The live worker passes it on first."""
        service = self._service
        if record.revision is None or service.role == "draining":
            raise WrongWorker("This worker takes no new runs.")
        if not service.write_gate.is_open:
            raise WrongWorker("The fleet is held still.", retry_after=1)
        code = await self._code_version(record.revision, record.revision_digest)
        kind = _WorkerKind(code, self._isolation(record))
        if not service.is_live:
            if str(kind) != service.welcome.order.purpose:
                raise WrongWorker("The run needs another kind of worker.")
        elif kind.isolation or kind.code not in ("", self._watcher.loader.code):
            await self._pass_on(record, await self._worker_for(kind, record))
            raise WrongWorker("The run has gone to another worker.")

    def _isolation(self, record: RunRecord) -> str:
        """A run's last try is always alone, so that none fails for what another did."""
        crashes = crashes_of(record)
        if crashes < QUARANTINE_AFTER_CRASHES:
            return ""
        if record.suspect or crashes >= self._worker.policy.max_takeovers:
            return f"run {record.run_id}"
        return _QUARANTINE

    async def _code_version(self, number: int, digest: str | None) -> str:
        if digest is not None and digest == self._worker.extensions.digest:
            return self._watcher.loader.code or ""
        async with self._reading:
            if (number, digest) not in self._code_versions:
                revision = await self._watcher.log.find(number, digest)
                self._code_versions[number, digest] = self._watcher.loader.code_of(revision.entries)
                if len(self._code_versions) > REMEMBERED_REVISIONS:
                    self._code_versions.popitem(last=False)
            return self._code_versions[number, digest]

    # Passing runs on

    async def _worker_for(self, kind: _WorkerKind, record: RunRecord) -> str:
        if others := self._service.roster.ready_for(str(kind)):
            return others[0]
        if kind not in self._starts:
            self._starts[kind] = self._service.tasks.spawn(self._start_worker(kind, record))
        started = await asyncio.shield(self._starts[kind])
        if isinstance(started, HotplugError):
            raise started.with_traceback(None)
        return started

    async def _start_worker(self, kind: _WorkerKind, record: RunRecord) -> str | HotplugError:
        """Runs that come for a little while afterwards get the same outcome."""
        remembered = 0.5
        try:
            revision = await self._watcher.log.find(record.revision or 0, record.revision_digest)
            worker, _ = await self._watcher.loader.start_worker("on_demand", revision, purpose=str(kind))
            return worker
        except (Unavailable, NotFound) as error:
            return error
        except HotplugError as error:
            remembered = BUILD_RETRY_SECONDS
            return ChangeRefused(f"Revision {record.revision} cannot be built here. {error.message}")
        finally:
            asyncio.get_running_loop().call_later(remembered, self._starts.pop, kind)

    async def _pass_on(self, record: RunRecord, other: str) -> None:
        """A worker that misses the request finds the lease at its next poll. If it has gone, the lease runs out."""
        claim = await self._worker.scheduler.transfer(record.run_id, self._worker.id, other)
        if claim is None:
            return
        self._passed_on[record.run_id] = monotonic()
        self._count_runs_elsewhere()
        request = _Take(claim=claim)
        with suppress(Unavailable):
            await retry(lambda: ask(self._service.nats, self._take_subject(other), request, Record, timeout=2), 1)

    def _take_subject(self, worker: str) -> str:
        return self._service.nats.names.of_replica(worker, TAKE)

    async def _take(self, request: _Take) -> Record:
        await self._watcher.catch_up()  # A worker that has just started has no stores yet to find the record in.
        self._worker.take_up(request.claim)
        return Record()

    def _count_runs_elsewhere(self) -> None:
        """The slots are the replica's, whichever of its workers has the runs."""
        reported_by_now = monotonic() - 0.5
        while self._passed_on and next(iter(self._passed_on.values())) < reported_by_now:
            del self._passed_on[next(iter(self._passed_on))]
        others = self._service.roster.workers
        unreported = len(self._passed_on) if others else 0
        self._worker.note_runs_elsewhere(sum(other.runs for other in others) + unreported)

    # When a worker dies

    async def hand_on_runs_of(self, died: Died) -> None:
        """Frees them at once, after it has marked the one that the worker was executing."""
        if died.last_run:
            with self._worker.queries() as queries:
                if record := await queries.stores.run.get(died.last_run):
                    await queries.states.update(record, _as_suspect)
        await self._worker.scheduler.retire(died.worker)
        self._worker.look_for_work()


def _as_suspect(record: RunRecord) -> RunRecord | None:
    return record.replace(suspect=True) if record.status == "running" and not record.suspect else None


def _keep_track_of_runs(file: int) -> None:
    """From now on the file names the run whose code ran last, in any thread. It makes Python code slower."""
    note = mmap(file, LAST_RUN_BYTES)
    os.close(file)
    noted = None

    def on_call(frame: object, event: str, argument: object) -> None:
        nonlocal noted
        run = CURRENT_RUN.get()
        if run is not None and run is not noted:
            noted = run
            note[:] = run.run_id.encode().ljust(LAST_RUN_BYTES, b"\0")

    threading.setprofile(on_call)
    sys.setprofile(on_call)
