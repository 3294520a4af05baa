"""A replica's part in a proposed change: it builds the change, says how that went, and waits for the outcome."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

from hotplug.extensions.secrets import MASKER
from hotplug.service.revision_watcher import RevisionWatcher
from hotplug.service.service import Service
from hotplug.stores.migration.staleness import stale_stores
from hotplug.types.base import Record
from hotplug.types.errors import HotplugError, describe
from hotplug.types.revisions import Difference, PrepareResult, changed, store_differences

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
        service, names = self._service, self._service.nats.names
        await service.listen(names.of_replica(service.id, PREPARE), Prepare, self._prepare)
        await service.listen(names.of_replica(service.id, OUTCOME), ChangeOutcome, self._take_outcome)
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
            proposal = self._proposals[request.proposal] = _Proposal(request.base)
            task = self._service.tasks.spawn(self._build_and_hold(request, proposal))
            task.add_done_callback(lambda _: self._proposals.pop(request.proposal))
        return await asyncio.shield(proposal.result)

    async def _build_and_hold(self, request: Prepare, proposal: _Proposal) -> None:
        """Keeps the new instances running until the proposal is decided, so that the commit need not start them."""
        result = PrepareResult(replica=self._service.id, service=self._service.name)
        try:
            before = await self._watcher.entries_at(request.base)
            entries = changed(before, request.differences)
            built = await self._watcher.build(entries, request.examine)
        except Exception as error:
            failure = error if isinstance(error, HotplugError) else HotplugError(MASKER.mask(describe(error)))
            problems = failure.problems or (failure.problem(failure.message),)
            proposal.result.set_result(result.replace(problems=problems))
            return
        try:
            if self._service.name == "runtime" and store_differences(request.differences):
                result = result.replace(stale=tuple(await stale_stores(self._watcher.builder, before, entries)))
            proposal.result.set_result(result.replace(descriptors=built.descriptors))
            with suppress(TimeoutError):
                await asyncio.wait_for(proposal.decided.wait(), 3 * self._service.settings.prepare_timeout)
        finally:
            await self._watcher.component_set.close(built)

    async def _take_outcome(self, request: ChangeOutcome) -> Record:
        failure = await self._watcher.try_catch_up()
        if proposal := self._proposals.get(request.proposal):
            proposal.decided.set()
        if not failure and self._service.problem:
            await self._service.check()
        await self._service.beat()
        return Record()
