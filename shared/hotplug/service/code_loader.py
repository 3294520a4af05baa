"""Chooses the process in which a revision is built, since a worker only ever loads one version of the code.

A revision with the same code is built in place. For any other, the live worker has a successor started.
"""

import asyncio
import sys
from collections.abc import AsyncIterator, Collection
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from hotplug.code.environments import python_for
from hotplug.code.versions import code_version, runs_code
from hotplug.extensions.secrets import MASKER
from hotplug.nats.revision_log import RevisionLog
from hotplug.registry.component_set import BuiltRevision
from hotplug.scheduler.interface import WrongWorker
from hotplug.service.log_head import LogHead
from hotplug.service.other_revisions import with_stores_of
from hotplug.service.requests import as_hotplug_error
from hotplug.service.revision_builder import Prepared, RevisionBuilder
from hotplug.service.worker_service import WorkerService
from hotplug.supervisor import messages as m
from hotplug.types.base import Record
from hotplug.types.errors import ChangeRefused, ErrorInfo, HotplugError, Unavailable
from hotplug.types.ids import kind_of
from hotplug.types.revisions import Entries, Revision, RevisionInfo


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


class CodeLoader:
    """Knows which code this worker has, starts workers for other code, and hands over to them."""

    def __init__(self, service: WorkerService, log: RevisionLog, head: LogHead, builder: RevisionBuilder) -> None:
        self.code: str | None = None
        """The version that this process has loaded. None if it has loaded none, or has failed to."""
        self.has_loaded = False
        """Whether this worker has built a revision."""
        self._service = service
        self._log = log
        self._head = head
        self._builder = builder
        self._may_load = service.welcome.problem is None
        """Whether this process can still load a version of the code. It gets one try."""
        self._assigned: BuiltRevision | None = None
        """What this worker built as it started."""
        self._kept: Revision | None = None
        """The revision that a worker which is not live stays on. Only its stores follow the log."""
        self._candidates: dict[str, str] = {}
        """The code versions of the workers that have built a proposal, by their ids."""
        self._last_refusal: tuple[Entries, HotplugError] | None = None
        """Should `force` commit those entries, the first try at them has been made already."""

    def code_of(self, entries: Entries) -> str:
        return code_version(self._own(entries))

    def has_code_of(self, entries: Entries) -> bool:
        return self.code_of(entries) == self.code

    def _own(self, entries: Entries) -> Entries:
        """Those of the kinds that this service builds."""
        kinds = self._builder.component_builder.kinds
        return {component: entry for component, entry in entries.items() if kind_of(component) in kinds}

    # Proposals and commits

    @asynccontextmanager
    async def prepared(
        self, entries: Entries, examine: Collection[str], compare_stores: bool
    ) -> AsyncIterator[Prepared]:
        """Builds a proposal here if it has this worker's code, and otherwise in a candidate."""
        prepare = self._builder.prepared if self.has_code_of(entries) else self.candidate
        try:
            async with prepare(entries, examine, compare_stores) as found:
                yield found
        except HotplugError as error:
            self._last_refusal = entries, error
            raise

    async def switch_to(self, head: RevisionInfo, entries: Entries) -> None:
        """The live worker builds the head, or hands over to one that has. Any other takes only its stores."""
        service = self._service
        if service.is_live:
            code = self.code_of(entries)
            if self._may_load and not code:
                self.code = code
                self._may_load = False
            if code == self.code:
                await self._builder.switch_to(head, entries)
            else:
                await self._load_other_code(head, entries, code)
        if self._kept:
            await self._builder.switch_to(self._kept, _kept_entries(self._kept.entries, entries, service.role))
        self.has_loaded = bool(self._builder.component_set.live.entries)
        service.report()
        await self.close_assignment()

    async def _load_other_code(self, head: RevisionInfo, entries: Entries, code: str) -> None:
        """Loads it here if it can. Otherwise it promotes the candidate that prepared the change, or a new one."""
        async with AsyncExitStack() as holding:
            async with self._until_superseded(code):
                if await self._load_here(head, entries, code):
                    return
                refusal, self._last_refusal = self._last_refusal, None
                if code not in self._candidates.values():
                    if refusal and refusal[0] == entries:
                        raise refusal[1]
                    await holding.enter_async_context(self.candidate(entries))
            await self.promote(code)

    async def _load_here(self, head: RevisionInfo, entries: Entries, code: str) -> bool:
        """A replica's first worker loads the code itself if it can. It tries once, as an import cannot be undone."""
        if not self._may_load:
            return False
        python = await python_for(self._own(entries), self._service.settings, self._log.bundles.get)
        self._may_load = False
        if str(python) != sys.executable:
            return False
        await self._builder.switch_to(head, entries)
        self.code = code
        return True

    @asynccontextmanager
    async def _until_superseded(self, code: str) -> AsyncIterator[None]:
        """Code that hangs as it loads must not hold up the change that mends it."""
        limit = asyncio.timeout(None)

        def interrupt_for_other_code() -> None:
            if code != self.code_of(self._head.entries) and not limit.expired():
                limit.reschedule(0)

        self._head.on_move.append(interrupt_for_other_code)
        try:
            async with limit:
                yield
        except TimeoutError:
            raise Unavailable("A later revision has other code.") from None
        finally:
            self._head.on_move.remove(interrupt_for_other_code)

    # Starting other workers

    @asynccontextmanager
    async def candidate(
        self, entries: Entries, examine: Collection[str] = (), compare_stores: bool = False
    ) -> AsyncIterator[Prepared]:
        """A worker that has built the entries. It is dismissed after the block, unless it has been promoted."""
        with self._builder.checking(entries, examine) as to_check:
            proposed = Revision(entries=entries)
            worker, found = await self.start_worker("candidate", proposed, to_check, compare_stores=compare_stores)
        self._candidates[worker] = self.code_of(entries)
        try:
            yield found
        finally:
            del self._candidates[worker]
            self._service.supervisor.tell(m.Dismiss(worker))

    async def promote(self, code: str) -> None:
        """Makes a candidate with that code the live worker. This one stays on the revision that it has."""
        component_set = self._builder.component_set
        if entries := component_set.live.entries:
            extensions = component_set.extensions
            self._kept = Revision(number=extensions.revision, digest=extensions.digest, entries=entries)
        successor = next(worker for worker, its_code in self._candidates.items() if its_code == code)
        await self._service.step_down(successor)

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
        python = await python_for(self._own(revision.entries), self._service.settings, self._log.bundles.get)
        lean = Revision.model_construct(number=revision.number, digest=revision.digest, entries=revision.entries)
        assignment = _Assignment(
            revision=lean,
            examine=list(examine),
            compare_stores=compare_stores,
            debugged_revision=self._builder.debugged_revision(),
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
                self._builder.component_builder.validator.resolved(component, entry)
        output = f"\nIts last output:\n{died.output}" if died.output else " It printed nothing."
        return MASKER.mask(f"The new worker {died.cause} as it loaded the code.{output}")

    # In a worker that was started in that way

    async def load_assignment(self) -> None:
        """It builds what it was started for, and holds that open until it has built a revision of its own."""
        service = self._service
        builder = self._builder
        assignment = _Assignment.model_validate_json(service.welcome.order.assignment)
        entries = assignment.revision.entries
        builder.inherited_debugged_revision = assignment.debugged_revision
        self.code = self.code_of(entries)
        self._may_load = False
        if service.role == "on_demand":
            self._kept = assignment.revision
            entries = with_stores_of(self._head.entries, entries)
        try:
            self._assigned = await builder.build(entries, assignment.examine)
            self.has_loaded = True
            outcome = _Outcome(found=await builder.findings(self._assigned, entries, assignment.compare_stores))
        except Exception as error:
            outcome = _Outcome(error=as_hotplug_error(error).info)
        service.report()
        service.supervisor.tell(m.Loaded(service.worker_id, outcome.encode(), succeeded=outcome.error is None))
        if service.role == "candidate" or outcome.error:
            await service.made_live.wait()

    async def close_assignment(self) -> None:
        assigned, self._assigned = self._assigned, None
        if assigned:
            await self._builder.component_set.close(assigned)


def _kept_entries(kept: Entries, live: Entries, role: m.Role) -> Entries:
    """What a worker of old code builds: its own revision, on the live revision's stores and plans.

    A draining worker loads no new code, so it stays with its own store where the new one is in Python.
    """
    entries = with_stores_of(live, kept)
    if role != "draining":
        return entries
    built_in = {component: entry for component, entry in entries.items() if not runs_code(component, entry)}
    own = {component: entry for component, entry in kept.items() if kind_of(component) != "plan"}
    return own | built_in
