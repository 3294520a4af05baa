"""Builds revisions in this process, and closes what they replace."""

import asyncio
from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import AbstractContextManager, asynccontextmanager, suppress

from hotplug.code.importer import Importer
from hotplug.events.pipeline import wants_debug
from hotplug.events.system import SystemEvents
from hotplug.extensions.facade import Extensions
from hotplug.extensions.factories import FactoryRegistry, Host
from hotplug.extensions.protocols import Reconnecting
from hotplug.nats import outbox
from hotplug.nats.revision_log import RevisionLog
from hotplug.registry.builder import ComponentBuilder
from hotplug.registry.component_set import BuiltRevision, ComponentSet
from hotplug.registry.validation import Validator
from hotplug.service.log_head import LogHead
from hotplug.service.other_revisions import OtherRevisions, with_stores_of
from hotplug.service.refused_entries import RefusedEntries
from hotplug.service.service import Service
from hotplug.stores.migration.staleness import stale_stores
from hotplug.types.base import Json, Record
from hotplug.types.errors import Unavailable
from hotplug.types.revisions import Entries, RevisionInfo, same


class Prepared(Record):
    """What a replica found as it built a proposal."""

    descriptors: dict[str, Json] = {}
    stale: tuple[str, ...] = ()
    """The stores that it points at an old copy of their data."""


class RevisionBuilder:
    """Holds this process's instances: those of the live revision, of proposals, and of revisions that runs ask for."""

    def __init__(self, service: Service, log: RevisionLog, head: LogHead, kinds: Collection[str]) -> None:
        """`kinds` are those that this service builds."""
        settings = service.settings
        validator = Validator(FactoryRegistry.installed(), settings, fleet=True)
        host = Host(settings, Importer(log.bundles.get, settings, plain=True), service.nats)
        self.component_builder = ComponentBuilder(validator, host, kinds, self._announce_instantiation)
        self.component_set = ComponentSet(self.component_builder, Extensions(queue=True))
        self.others = OtherRevisions(log, self.component_set, host.pool, service.tasks, self._publisher_wants_debug)
        self.inherited_debugged_revision: int | None = None
        """A new worker has no listeners until its first commit, so it goes by those of the worker that asked for it."""
        self._service = service
        self._head = head
        self._refused = RefusedEntries()
        self._system_events = SystemEvents.of_replica()
        self._abandoning: asyncio.Task[None] | None = None

    async def aclose(self) -> None:
        self.others.follow(None)
        await self.component_set.aclose()

    # Building

    async def switch_to(self, revision: RevisionInfo, entries: Entries) -> None:
        """Builds the entries, and makes them the ones that new runs get."""
        built = await self.build(entries)
        self.component_set.commit(built, revision.live_number, revision.digest, debug=self._publisher_wants_debug())
        self.inherited_debugged_revision = None

    def forget_before(self, head: RevisionInfo, entries: Entries) -> None:
        """Lets go of what was kept for earlier revisions, once the worker has caught up with `head`."""
        self.others.follow(head.running_rollout)
        self._refused.forget_before(head.number)
        self.component_builder.validator.forget_all_but(entries)

    async def build(self, entries: Entries, examine: Collection[str] = ()) -> BuiltRevision:
        """Builds `entries` beside the live revision. It health-checks those in `examine`, and any refused before."""
        with self.checking(entries, examine) as to_check:
            return await self.component_set.build(entries, to_check)

    def checking(self, entries: Entries, examine: Collection[str]) -> AbstractContextManager[set[str]]:
        """Goes around a build of `entries`, here or in another worker, and gives the components to health-check."""
        base = self._head.info.number if self._head.info else 0
        return self._refused.building(base, self.component_set.live.entries, entries, examine)

    @asynccontextmanager
    async def prepared(
        self, entries: Entries, examine: Collection[str], compare_stores: bool
    ) -> AsyncIterator[Prepared]:
        """Builds a proposal and checks it. A commit within the block need start nothing."""
        built = await self.build(entries, examine)
        try:
            yield await self.findings(built, entries, compare_stores)
        finally:
            await self.component_set.close(built)

    async def findings(self, built: BuiltRevision, entries: Entries, compare_stores: bool) -> Prepared:
        stale = []
        if compare_stores:
            stale = await stale_stores(self.component_builder, with_stores_of(self._head.entries, entries), entries)
        return Prepared(descriptors=dict(built.descriptors), stale=tuple(stale))

    # Replaced instances

    def draining(self) -> Iterator[str]:
        """The components whose replaced instances are still open for runs."""
        for started in self.component_set.draining():
            yield started.component
        yield from self.others.draining()
        if not self._service.is_live and self.component_set.extensions.revision != self.others.candidate:
            for component, entry in self.component_set.live.entries.items():
                if not same(entry, self._head.entries.get(component)):
                    yield component

    def abandon_unreachable_stores(self) -> None:
        """A replaced store's server may never come back. Runs that wait for it fail over to the new store."""
        stores = [each.instance for each in self.component_set.draining() if isinstance(each.instance, Reconnecting)]

        async def abandon() -> None:
            await asyncio.gather(*(store.give_up_if_away() for store in stores))

        if stores and (self._abandoning is None or self._abandoning.done()):
            self._abandoning = self._service.tasks.spawn(abandon())

    # Debug events

    def debugged_revision(self) -> int | None:
        """The number of the live revision, if one of its listeners or publishers wants debug events."""
        if self.inherited_debugged_revision is not None:
            return self.inherited_debugged_revision
        with self.component_set.extensions.pin() as pinned:
            return pinned.revision if wants_debug(pinned) else None

    def _publisher_wants_debug(self) -> bool:
        """Publishers run in other processes, so this goes by their entries."""
        for component, entry in self._head.entries.items():
            if component.startswith("event_publisher:") and (entry.get("filter") or {}).get("level") == "debug":
                return True
        return False

    async def _announce_instantiation(self, kind: str, component: str) -> None:
        revision = self.debugged_revision()
        if revision is not None:
            event = self._system_events.event(kind, component, revision, {"replica": self._service.id}, "debug")
            with suppress(Unavailable):
                await outbox.announce(self._service.nats, [event])
