"""A replica's side of the registry: it builds each revision that is committed, and older ones that runs ask for."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import AbstractContextManager, asynccontextmanager, suppress
from itertools import islice
from math import inf
from time import monotonic
from typing import Self

from hotplug.code.importer import Importer
from hotplug.events.pipeline import wants_debug
from hotplug.events.system import SystemEvents
from hotplug.extensions.facade import Extensions
from hotplug.extensions.factories import FactoryRegistry, Host
from hotplug.extensions.protocols import Reconnecting
from hotplug.extensions.secrets import MASKER
from hotplug.nats import outbox
from hotplug.nats.connection import retry
from hotplug.nats.revision_log import RevisionLog
from hotplug.registry.builder import ComponentBuilder
from hotplug.registry.component_set import BuiltRevision, ComponentSet
from hotplug.registry.validation import Validator
from hotplug.service.other_revisions import OtherRevisions, with_stores_of
from hotplug.service.refused_entries import RefusedEntries
from hotplug.service.service import MAX_DRAINING_REPORTED, Service
from hotplug.stores.migration.staleness import stale_stores
from hotplug.types.base import Json, Record
from hotplug.types.errors import Conflict, HotplugError, Unavailable, describe
from hotplug.types.revisions import Entries, RevisionInfo, changed, digest_after

log = logging.getLogger(__name__)

REBUILD_PAUSE = 2
"""Seconds between tries at a revision that could not be built."""


class Prepared(Record):
    """What a replica found as it built a proposal."""

    descriptors: dict[str, Json] = {}
    stale: tuple[str, ...] = ()
    """The stores that it points at an old copy of their data."""


class RevisionWatcher:
    """Follows the revision log, and keeps `extensions` on its latest revision."""

    def __init__(self, service: Service, kinds: Collection[str], *, plain: bool = False) -> None:
        """`kinds` are those that this service builds. With `plain`, users' modules have their ordinary names."""
        settings = service.settings
        self.log = RevisionLog(service.nats)
        self.extensions = Extensions(queue=True)
        self.head: RevisionInfo | None = None
        """The latest revision that it knows of."""
        self.entries: Entries = {}
        """Those of `head`, of every kind."""
        self.publishers: list[str] = []
        """Those of `head`."""
        self.built: RevisionInfo | None = None
        """The revision that `extensions` holds."""
        self.on_commit: list[Callable[[], object]] = []
        validator = Validator(FactoryRegistry.installed(), settings, fleet=True)
        host = Host(settings, Importer(self.log.bundle, settings, plain=plain), service.nats)
        self.builder = ComponentBuilder(validator, host, kinds, self._announce_instantiation)
        self.component_set = ComponentSet(self.builder, self.extensions)
        self._service = service
        self._system_events = SystemEvents.of_replica()
        self.log_read_at = -inf
        """A time by `monotonic` at which the log had no revision beyond `head`."""
        self._building = asyncio.Lock()
        self._abandoning: asyncio.Task[None] | None = None
        self._rebuild_at = 0.0
        self._build_failure = ""
        self._refused = RefusedEntries()
        self._others = OtherRevisions(
            self.log, self.component_set, host.pool, service.tasks, self._publisher_wants_debug
        )
        self._reconnections = 0
        self._verified_at_reconnection = 0
        """While this is behind, NATS may have lost its disk since `head` was read."""

    async def __aenter__(self) -> Self:
        service = self._service
        service.nats.monitor.on_reconnect.append(self._on_reconnect)
        await retry(self._read_head)
        service.checks.append(self._check)
        service.reports.append(self._report)
        service.on_ready.append(self._abandon_unreachable_stores)
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self._others.follow(None)
        await self.component_set.aclose()

    # The revision that a run uses

    @asynccontextmanager
    async def pinned(self, number: int | None, digest: str | None = None) -> AsyncIterator[Extensions]:
        """The extensions of a run's revision, kept open for the block. A `number` of None means the live revision.

        With a `digest`, they have that content even if the log now has it under another number. Raises `NotFound` if
        the revision is gone, `ChangeRefused` if it cannot be built here, and `Unavailable` while NATS is away.
        """
        live = self.extensions
        if number is None or (number == live.revision and digest in (None, live.digest)):
            with live.pin() as pinned:
                yield pinned
            return
        async with self._others.pinned(number, digest) as pinned:
            yield pinned

    # Following the log

    async def catch_up(self) -> None:
        """Returns once `extensions` is at least as new as the log was at this call."""
        await self.read_log()
        if self.built is not self.head:
            async with self._building:
                await self._build_head()

    async def read_log(self) -> None:
        """Brings `head` up to date, and builds nothing."""
        began = monotonic()
        await self._follow_log()
        self.log_read_at = max(self.log_read_at, began)

    async def try_catch_up(self) -> Unavailable | None:
        """Like `catch_up`, for a task of its own: it returns what went wrong."""
        try:
            await self.catch_up()
        except Unavailable as error:
            return error
        return None

    async def _check(self) -> None:
        """A build may take longer than a check may, so it goes on when the check gives up."""
        await self._verify_head()
        if error := await asyncio.shield(self._service.tasks.spawn(self.try_catch_up())):
            raise error

    def _on_reconnect(self) -> None:
        self._reconnections += 1

    async def _follow_log(self) -> None:
        """Brings `head` up to date. It is asked before runs start, so it is usually one small round trip."""
        known = self.head
        if known is None or self._verified_at_reconnection != self._reconnections:
            await self._verify_head()
            return
        following = await self.log.after(known.number)
        if following is None:
            return
        if not _follows(known, following) or await self.log.after(following.number):
            await self._read_head()
        elif self.head is known:
            self._set_head(following, changed(self.entries, following.differences))
        else:
            await self._follow_log()

    async def _verify_head(self) -> None:
        """Also notices a log that was lost or restored, even one that has grown back to the same number."""
        reconnections = self._reconnections
        if self.head is None or not await self.log.is_head(self.head):
            await self._read_head()
        self._verified_at_reconnection = reconnections

    async def _read_head(self) -> None:
        known = self.head
        head = await self.log.head()
        if self.head is not known:  # Another task moved it meanwhile, perhaps further.
            await self._verify_head()
        elif known is None or not known.is_same_commit(head):
            self._set_head(head.info(), head.entries)

    def _set_head(self, head: RevisionInfo, entries: Entries) -> None:
        self.head = head
        self.entries = entries
        self.publishers = outbox.publishers(entries)
        self._rebuild_at = 0

    # Building

    async def _build_head(self) -> None:
        head, entries = self.head, self.entries
        if head is None or self.built is head:
            return
        if self._is_pausing():
            raise Unavailable(self._build_failure)
        try:
            await self._switch_to(head, entries)
        except HotplugError as error:
            self._build_failure = f"Revision {head.number} cannot be built here. {error.message}"
            if self.head is head:
                self._rebuild_at = monotonic() + self._rebuild_pause()
            self._service.mark_unready(self._build_failure)
            raise Unavailable(self._build_failure) from None
        self._others.follow(head.running_rollout)
        self.built = head
        self._rebuild_at = 0
        self._refused.forget_before(head.number)
        self.builder.validator.forget_all_but(entries)
        if self._service.is_live:
            log.info("On revision %d", head.live_number)
        for callback in self.on_commit:
            callback()

    def _is_pausing(self) -> bool:
        """Whether it is too soon for another try at a head that could not be built."""
        return monotonic() < self._rebuild_at

    def _rebuild_pause(self) -> float:
        return REBUILD_PAUSE

    async def _switch_to(self, head: RevisionInfo, entries: Entries) -> None:
        built = await self.build(entries)
        self.component_set.commit(built, head.live_number, head.digest, debug=self._publisher_wants_debug())

    async def build(self, entries: Entries, examine: Collection[str] = ()) -> BuiltRevision:
        """Builds `entries` beside the live revision. It health-checks those in `examine`, and any refused before."""
        with self._checking(entries, examine) as to_check:
            return await self.component_set.build(entries, to_check)

    @asynccontextmanager
    async def prepared(
        self, entries: Entries, examine: Collection[str], compare_stores: bool
    ) -> AsyncIterator[Prepared]:
        """Builds a proposal and checks it. A commit within the block need start nothing."""
        built = await self.build(entries, examine)
        try:
            yield await self._findings(built, entries, compare_stores)
        finally:
            await self.component_set.close(built)

    async def _findings(self, built: BuiltRevision, entries: Entries, compare_stores: bool) -> Prepared:
        stale = []
        if compare_stores:
            stale = await stale_stores(self.builder, with_stores_of(self.entries, entries), entries)
        return Prepared(descriptors=dict(built.descriptors), stale=tuple(stale))

    def _checking(self, entries: Entries, examine: Collection[str]) -> AbstractContextManager[set[str]]:
        base = self.head.number if self.head else 0
        return self._refused.building(base, self.component_set.live.entries, entries, examine)

    async def entries_at(self, base: int) -> Entries:
        """The entries that a proposal changes. One that is not based on the head has lost its race, and is refused."""
        await retry(self._verify_head)
        if self.head is None or self.head.number != base:
            raise Conflict(f"Revision {base} is no longer the latest. Try again.")
        return self.entries

    # Debug events

    def _publisher_wants_debug(self) -> bool:
        """Publishers run in other processes, so this goes by their entries."""
        publishers = (entry for component, entry in self.entries.items() if component.startswith("event_publisher:"))
        return any((entry.get("filter") or {}).get("level") == "debug" for entry in publishers)

    async def _announce_instantiation(self, kind: str, component: str) -> None:
        revision = self._debugged_revision()
        if revision is not None:
            event = self._system_events.event(kind, component, revision, {"replica": self._service.id}, "debug")
            with suppress(Unavailable):
                await outbox.announce(self._service.nats, [event])

    def _debugged_revision(self) -> int | None:
        """The number of the live revision, if one of its listeners or publishers wants debug events."""
        with self.extensions.pin() as pinned:
            return pinned.revision if wants_debug(pinned) else None

    # Replaced instances

    def _report(self) -> dict[str, Json]:
        draining = [started.component for started in islice(self.component_set.draining(), MAX_DRAINING_REPORTED)]
        draining += self._others.draining()
        return {"revision": self.built.live_number if self.built else 0, "draining": draining[:MAX_DRAINING_REPORTED]}

    def _abandon_unreachable_stores(self) -> None:
        """A replaced store's server may never come back. Runs that wait for it fail over to the new store."""
        stores = [each.instance for each in self.component_set.draining() if isinstance(each.instance, Reconnecting)]

        async def abandon() -> None:
            await asyncio.gather(*(store.give_up_if_away() for store in stores))

        if stores and (self._abandoning is None or self._abandoning.done()):
            self._abandoning = self._service.tasks.spawn(abandon())


def _follows(known: RevisionInfo, following: RevisionInfo) -> bool:
    """Whether `following` was made from `known`, and not from another revision that had its number."""
    return known.digest is not None and following.digest == digest_after(known.digest, following.differences)


def as_refusal(error: Exception) -> HotplugError:
    """What a build raised, in a form that can be sent to the registry."""
    return error if isinstance(error, HotplugError) else HotplugError(MASKER.mask(describe(error)))
