"""Follows the revision log in a worker, which only ever loads one version of the code.

A revision with the same code is built in place. For any other, the live worker has a successor started.
"""

import asyncio
import sys
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager, suppress
from time import monotonic
from typing import Self

from hotplug.code.environments import python_for
from hotplug.code.versions import code_version, runs_code
from hotplug.extensions.secrets import MASKER
from hotplug.registry.component_set import BuiltRevision
from hotplug.scheduler.interface import WrongWorker
from hotplug.service.other_revisions import with_stores_of
from hotplug.service.revision_watcher import Prepared, RevisionWatcher, as_refusal
from hotplug.service.worker_service import WorkerService
from hotplug.supervisor import messages as m
from hotplug.support.retry import Backoff
from hotplug.types.base import Json, Record
from hotplug.types.errors import ChangeRefused, ErrorInfo, HotplugError, Unavailable
from hotplug.types.ids import kind_of
from hotplug.types.revisions import Entries, Revision, RevisionInfo, same

RESTART_BACKOFF = Backoff(4, 15)
"""Between tries at code that could not be loaded, each of which takes a new process."""


class _Assignment(Record):
    """What a new worker builds first."""

    revision: Revision
    examine: list[str] = []
    compare_stores: bool = False
    debugged_revision: int | None = None


class _Outcome(Record):
    """What the new worker found as it built its assignment, or why it could not."""

    found: Prepared = Prepared()
    error: ErrorInfo | None = None


class WorkerWatcher(RevisionWatcher):
    """Keeps `extensions` on the latest revision while it is live, and otherwise on the revision that it serves."""

    _service: WorkerService

    def __init__(self, service: WorkerService, kinds: Collection[str]) -> None:
        super().__init__(service, kinds, plain=True)
        self.code: str | None = None
        """The version that this process has loaded. None if it has loaded none, or has failed to."""
        service.code = lambda: self.code
        self._may_load = service.welcome.problem is None
        """Whether this process can still load a version of the code. It gets one try."""
        self._kept: Revision | None = None
        """The revision that a worker which is not live stays on. Only its stores follow the log."""
        self._candidates: dict[str, str] = {}
        """The code versions of the workers that have built a proposal, by their ids."""
        self._assigned: BuiltRevision | None = None
        """What this worker built as it started."""
        self._loading: tuple[str, asyncio.Timeout] | None = None
        """The version that is being loaded, and the timeout through which a later revision can interrupt that."""
        self._last_refusal: tuple[Entries, HotplugError] | None = None
        """Should `force` commit those entries, the first try at them has been made already."""
        self._assigned_debugged_revision: int | None = None
        self._proposals = 0
        """How many changes are being prepared."""
        self._failures = 0
        """How often other code could not be loaded."""

    async def __aenter__(self) -> Self:
        """A candidate waits here until it is promoted."""
        service = self._service
        await super().__aenter__()
        service.revisions = lambda: {self.extensions.revision} if self.built else set()
        service.on_stuck.append(self._replace_this_worker)
        if service.welcome.problem:
            self._build_failure = service.welcome.problem
            self._rebuild_at = monotonic() + self._rebuild_pause()
        if not service.is_live:
            try:
                await self._load_assignment()
            except BaseException:
                await self.__aexit__()
                raise
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self._close_assignment()
        await super().__aexit__(*exc_info)

    def code_of(self, entries: Entries) -> str:
        return code_version(self._own(entries))

    def _own(self, entries: Entries) -> Entries:
        return {component: entry for component, entry in entries.items() if kind_of(component) in self.builder.kinds}

    # In a new worker

    async def _load_assignment(self) -> None:
        """It builds what it was started for, and holds that open until it has built a revision of its own."""
        service = self._service
        assignment = _Assignment.model_validate_json(service.welcome.order.assignment)
        entries = assignment.revision.entries
        self._assigned_debugged_revision = assignment.debugged_revision
        self.code = self.code_of(entries)
        self._may_load = False
        if service.role == "on_demand":
            self._kept = assignment.revision
            entries = with_stores_of(self.entries, entries)
        try:
            self._assigned = await self.build(entries, assignment.examine)
            service.has_loaded = True
            outcome = _Outcome(found=await self._findings(self._assigned, entries, assignment.compare_stores))
        except Exception as error:
            outcome = _Outcome(error=as_refusal(error).info)
        service.report()
        service.supervisor.tell(m.Loaded(service.worker_id, outcome.encode(), succeeded=outcome.error is None))
        if service.role == "candidate" or outcome.error:
            await service.made_live.wait()

    def _debugged_revision(self) -> int | None:
        """A new worker has no listeners yet, so it goes by those of the worker that asked for it."""
        return super()._debugged_revision() if self.built else self._assigned_debugged_revision

    async def _close_assignment(self) -> None:
        assigned, self._assigned = self._assigned, None
        if assigned:
            await self.component_set.close(assigned)

    # Starting other workers

    async def start_worker(
        self,
        role: m.Role,
        revision: Revision,
        examine: Collection[str] = (),
        *,
        compare_stores: bool = False,
        purpose: str = "",
    ) -> tuple[str, Prepared]:
        """Returns its id and what it found, once it has built the revision."""
        python = await python_for(self._own(revision.entries), self._service.settings, self.log.bundle)
        lean = Revision.model_construct(number=revision.number, digest=revision.digest, entries=revision.entries)
        assignment = _Assignment(
            revision=lean,
            examine=list(examine),
            compare_stores=compare_stores,
            debugged_revision=self._debugged_revision(),
        ).encode()
        order = m.StartWorker(role, str(python), assignment, purpose)
        asking = self._service.tasks.spawn(self._service.supervisor.ask(order))
        try:
            reply = await asyncio.shield(asking)
        except asyncio.CancelledError:
            asking.add_done_callback(self._dismiss_unwanted)
            raise
        if isinstance(reply, m.Died):
            raise ChangeRefused(self._explain(reply, revision.entries))
        if not isinstance(reply, m.Loaded):
            raise WrongWorker("This replica is stopping, or has no room for another worker now.", retry_after=1)
        outcome = _Outcome.model_validate_json(reply.result)
        if outcome.error:
            raise outcome.error.exception()
        return reply.worker, outcome.found

    def _dismiss_unwanted(self, asking: asyncio.Task[m.Message | None]) -> None:
        reply = None if asking.cancelled() else asking.result()
        if isinstance(reply, m.Loaded):
            self._service.supervisor.tell(m.Dismiss(reply.worker))

    def _explain(self, died: m.Died, entries: Entries) -> str:
        for component, entry in self._own(entries).items():
            with suppress(Exception):  # Resolving a secret has it masked, and the dead worker may have printed one.
                self.builder.validator.resolved(component, entry)
        output = f"\nIts last output:\n{died.output}" if died.output else " It printed nothing."
        return MASKER.mask(f"The new worker {died.cause} as it loaded the code.{output}")

    @asynccontextmanager
    async def _candidate(
        self, entries: Entries, examine: Collection[str] = (), compare_stores: bool = False
    ) -> AsyncIterator[Prepared]:
        """A worker that has built the entries. It is dismissed after the block, unless it has been promoted."""
        with self._checking(entries, examine) as to_check:
            proposed = Revision(entries=entries)
            worker, found = await self.start_worker("candidate", proposed, to_check, compare_stores=compare_stores)
        self._candidates[worker] = self.code_of(entries)
        try:
            yield found
        finally:
            del self._candidates[worker]
            self._service.supervisor.tell(m.Dismiss(worker))

    @asynccontextmanager
    async def prepared(
        self, entries: Entries, examine: Collection[str], compare_stores: bool
    ) -> AsyncIterator[Prepared]:
        prepare = super().prepared if self.code_of(entries) == self.code else self._candidate
        self._proposals += 1
        try:
            async with prepare(entries, examine, compare_stores) as found:
                yield found
        except HotplugError as error:
            self._last_refusal = entries, error
            raise
        finally:
            self._proposals -= 1

    # Following the log

    async def catch_up(self) -> None:
        """A worker that has been replaced cannot, and raises `WrongWorker`."""
        await super().catch_up()
        if self._service.role == "draining":
            raise WrongWorker("The code has changed, and a new worker is taking over.")

    async def _check(self) -> None:
        with suppress(WrongWorker):
            await super()._check()

    def _set_head(self, head: RevisionInfo, entries: Entries) -> None:
        super()._set_head(head, entries)
        if self._loading:
            code, limit = self._loading
            if code != self.code_of(entries) and not limit.expired():
                limit.reschedule(0)

    def _is_pausing(self) -> bool:
        """After a failure it starts no successor during a change, which may be the one that mends the code."""
        return super()._is_pausing() or bool(self._rebuild_at and self._proposals)

    def _rebuild_pause(self) -> float:
        if self.code == self.code_of(self.entries):
            return super()._rebuild_pause()
        self._failures += 1
        return RESTART_BACKOFF.pause(self._failures - 1)

    async def _switch_to(self, head: RevisionInfo, entries: Entries) -> None:
        service = self._service
        if service.is_live:
            code = self.code_of(entries)
            if self._may_load and not code:
                self.code = code
                self._may_load = False
            if code == self.code:
                await super()._switch_to(head, entries)
            else:
                async with self._until_superseded(code):
                    await self._load_other_code(head, entries, code)
        if self._kept:
            await super()._switch_to(self._kept, self._kept_with_stores_of(entries, self._kept))
        service.has_loaded = bool(self.component_set.live.entries)
        service.report()
        await self._close_assignment()

    def _kept_with_stores_of(self, live: Entries, kept: Revision) -> Entries:
        """A draining worker loads no new code, so it stays with its own store where the new one is in Python."""
        entries = with_stores_of(live, kept.entries)
        if self._service.role != "draining":
            return entries
        built_in = {component: entry for component, entry in entries.items() if not runs_code(component, entry)}
        own = {component: entry for component, entry in kept.entries.items() if kind_of(component) != "plan"}
        return own | built_in

    @asynccontextmanager
    async def _until_superseded(self, code: str) -> AsyncIterator[None]:
        """Code that hangs as it loads must not hold up the change that mends it."""
        try:
            async with asyncio.timeout(None) as limit:
                self._loading = code, limit
                yield
        except TimeoutError:
            raise Unavailable("A later revision has other code.") from None
        finally:
            self._loading = None

    async def _load_other_code(self, head: RevisionInfo, entries: Entries, code: str) -> None:
        """The replica's first worker loads it itself if it can. That is tried once, as an import cannot be undone."""
        if self._may_load:
            python = await python_for(self._own(entries), self._service.settings, self.log.bundle)
            self._may_load = False
            if str(python) == sys.executable:
                await super()._switch_to(head, entries)
                self.code = code
                return
        refusal, self._last_refusal = self._last_refusal, None
        if code in self._candidates.values():
            await self._promote(code)
        elif refusal and refusal[0] == entries:
            raise refusal[1]
        else:
            async with self._candidate(entries):
                await self._promote(code)

    async def _promote(self, code: str) -> None:
        self._loading = None
        if live := self.component_set.live.entries:
            self._kept = Revision(number=self.extensions.revision, digest=self.extensions.digest, entries=live)
        await self._service.step_down(next(worker for worker, has in self._candidates.items() if has == code))

    async def _replace_this_worker(self) -> None:
        entries = self.entries
        with suppress(HotplugError):
            async with self._candidate(entries), self._building:
                if self._service.is_live:
                    await self._promote(self.code_of(entries))

    def _report(self) -> dict[str, Json]:
        report = super()._report()
        if not self._service.is_live and self.extensions.revision != self._others.candidate:
            own = self.component_set.live.entries
            report["draining"] += [each for each, entry in own.items() if not same(entry, self.entries.get(each))]
        return report
