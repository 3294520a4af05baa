"""A replica's part in a proposed change: it builds the change, says how that went, and waits for the outcome."""

import asyncio
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from typing import Self

from hotplug.nats.connection import retry
from hotplug.service.requests import as_hotplug_error
from hotplug.service.revision_watcher import RevisionWatcher
from hotplug.service.service import Service
from hotplug.types.base import Record
from hotplug.types.errors import Conflict, Unavailable
from hotplug.types.revisions import Difference, Entries, PrepareResult, changed, store_differences

PREPARE = "prepare"
"""The last part of the subject on which a replica takes a `Prepare`."""
OUTCOME = "settle"
"""The same for a `ChangeOutcome`."""


class Prepare(Record):
    """Asks a replica to build a proposed change, without using it yet."""

    proposal: str
    base: int
    differences: tuple[Difference, ...]
    examine: list[str]
    """The components to health-check and describe."""


class ChangeOutcome(Record):
    """The proposal was committed or dropped."""

    proposal: str


@dataclass
class _Proposal:
    """A change that this replica is building, or holds open until it is committed or dropped."""

    base: int
    result: asyncio.Future[PrepareResult] = field(default_factory=asyncio.Future)
    decided: asyncio.Event = field(default_factory=asyncio.Event)


class PrepareHandler:
    """Answers the registry's two requests: `Prepare` before a commit, and `ChangeOutcome` after it."""

    def __init__(self, service: Service, watcher: RevisionWatcher) -> None:
        self._service = service
        self._watcher = watcher
        self._proposals: dict[str, _Proposal] = {}
        watcher.on_commit.append(self._drop_outdated_proposals)

    async def __aenter__(self) -> Self:
        service = self._service
        names = service.nats.names
        if not service.is_live:
            return self
        # Through a queue, since for a moment a worker and its successor both listen.
        await service.listen(names.of_replica(service.id, PREPARE), Prepare, self._prepare, queue=service.id)
        await service.listen(names.of_replica(service.id, OUTCOME), ChangeOutcome, self._take_outcome, queue=service.id)
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        for proposal in self._proposals.values():
            proposal.decided.set()

    def _drop_outdated_proposals(self) -> None:
        """A proposal's registry may have died before it could send the outcome."""
        built = self._watcher.built
        for proposal in self._proposals.values():
            if built and proposal.base < built.number:
                proposal.decided.set()

    async def _prepare(self, request: Prepare) -> PrepareResult:
        """Asking again gets the same result, so the registry can repeat a request that may have been lost."""
        proposal = self._proposals.get(request.proposal)
        if proposal is None:
            proposal = _Proposal(request.base)
            self._proposals[request.proposal] = proposal
            task = self._service.tasks.spawn(self._build_and_hold(request, proposal))
            task.add_done_callback(lambda _: self._proposals.pop(request.proposal))
        result = await asyncio.shield(proposal.result)
        if not self._service.is_live:
            raise Unavailable("This worker has been replaced. Ask again, to reach its successor.")
        return result

    async def _build_and_hold(self, request: Prepare, proposal: _Proposal) -> None:
        """Keeps the new instances running until the proposal is decided, so that the commit need not start them."""
        result = PrepareResult(replica=self._service.id, service=self._service.name)
        compare_stores = self._service.name == "runtime" and bool(store_differences(request.differences))
        async with AsyncExitStack() as holding:
            try:
                entries = await self._proposed_entries(request)
                preparing = self._watcher.prepared(entries, request.examine, compare_stores)
                found = await holding.enter_async_context(preparing)
            except Exception as error:
                failure = as_hotplug_error(error)
                problems = failure.problems or (failure.problem(failure.message),)
                proposal.result.set_result(result.replace(problems=problems))
                return
            proposal.result.set_result(result.replace(descriptors=found.descriptors, stale=found.stale))
            with suppress(TimeoutError):
                await asyncio.wait_for(proposal.decided.wait(), 3 * self._service.settings.prepare_timeout)

    async def _proposed_entries(self, request: Prepare) -> Entries:
        """A proposal that is not based on the head has lost its race, and is refused."""
        head = self._watcher.head
        await retry(head.verify)
        if head.info is None or head.info.number != request.base:
            raise Conflict(f"Revision {request.base} is no longer the latest. Try again.")
        return changed(head.entries, request.differences)

    async def _take_outcome(self, request: ChangeOutcome) -> Record:
        failure = await self._watcher.try_catch_up()
        if proposal := self._proposals.get(request.proposal):
            proposal.decided.set()
        if not failure and self._service.problem:
            await self._service.check()
        await self._service.beat()
        return Record()
