"""A replica's vote on a proposed change: it builds the change, says how that went, and waits for the outcome."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

from hotplug.extensions.secrets import MASKER
from hotplug.registry.component_set import Staged
from hotplug.service.revision_watcher import RevisionWatcher
from hotplug.service.service import Service
from hotplug.types.base import Record
from hotplug.types.errors import HotplugError, describe
from hotplug.types.revisions import Difference, PrepareResult, changed


class Prepare(Record):
    proposal: str
    base: int
    differences: tuple[Difference, ...]
    examine: list[str]
    """The components to health-check and describe."""


class ChangeOutcome(Record):
    """The proposal was committed or dropped."""

    proposal: str


@dataclass
class _Prepared:
    base: int
    verdict: asyncio.Future[PrepareResult] = field(default_factory=asyncio.Future)
    settled: asyncio.Event = field(default_factory=asyncio.Event)


class PrepareHandler:
    def __init__(self, service: Service, watcher: RevisionWatcher) -> None:
        self._service = service
        self._watcher = watcher
        self._prepared: dict[str, _Prepared] = {}
        watcher.on_commit.append(self._drop_the_overtaken)

    async def __aenter__(self) -> Self:
        service, names = self._service, self._service.nats.names
        await service.listen(names.of_replica(service.id, "prepare"), Prepare, self._prepare)
        await service.listen(names.of_replica(service.id, "settle"), ChangeOutcome, self._settle)
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        for prepared in self._prepared.values():
            prepared.settled.set()

    def _drop_the_overtaken(self) -> None:
        """A proposal's registry may have died before it could settle it."""
        built = self._watcher.built
        for prepared in self._prepared.values():
            if built and prepared.base < built.number:
                prepared.settled.set()

    async def _prepare(self, request: Prepare) -> PrepareResult:
        """Asking again gets the same verdict, so the registry can repeat a request that may have been lost."""
        if request.proposal not in self._prepared:
            self._prepared[request.proposal] = _Prepared(request.base)
            self._service.tasks.spawn(self._hold(request, self._prepared[request.proposal]))
        return await asyncio.shield(self._prepared[request.proposal].verdict)

    async def _hold(self, request: Prepare, prepared: _Prepared) -> None:
        """Keeps what it built running until the proposal is settled, so that the commit finds it in the pool."""
        verdict, staged = PrepareResult(replica=self._service.id, service=self._service.name), Staged({})
        try:
            entries = changed(await self._watcher.entries_at(request.base), request.differences)
            staged = await self._watcher.stage(entries, request.examine)
            prepared.verdict.set_result(verdict.replace(descriptors=staged.descriptors))
            with suppress(TimeoutError):
                await asyncio.wait_for(prepared.settled.wait(), 3 * self._service.settings.prepare_timeout)
        except Exception as error:
            failure = error if isinstance(error, HotplugError) else HotplugError(MASKER.mask(describe(error)))
            problems = failure.problems or (failure.problem(failure.message),)
            prepared.verdict.set_result(verdict.replace(problems=problems))
        finally:
            del self._prepared[request.proposal]
            await self._watcher.component_set.discard(staged)

    async def _settle(self, request: ChangeOutcome) -> Record:
        failed = await self._watcher.try_catch_up()
        if prepared := self._prepared.get(request.proposal):
            prepared.settled.set()
        if not failed and self._service.problem:
            await self._service.check()
        await self._service.beat()
        return Record()
