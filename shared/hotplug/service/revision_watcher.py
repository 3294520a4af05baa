"""A replica's side of the registry: it builds each revision that is committed, and older ones that runs ask for."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Collection, Iterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, contextmanager, suppress
from functools import partial
from itertools import islice
from math import inf
from time import monotonic
from typing import NamedTuple, Self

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
from hotplug.service.service import MAX_DRAINING_REPORTED, Service
from hotplug.stores.migration.staleness import stale_stores
from hotplug.types.base import Json, Record
from hotplug.types.errors import ChangeRefused, Conflict, HotplugError, Unavailable, describe
from hotplug.types.ids import STORE_KINDS, kind_of
from hotplug.types.revisions import CODE, Entries, RevisionInfo, changed, digest_after, same
from hotplug.types.specs import Entry

log = logging.getLogger(__name__)

REBUILD_PAUSE = 2
"""Seconds between tries at a revision that could not be built."""

_ONLY_LIVE = {*STORE_KINDS, "plan"} - {"embedding_store"}


class _RefusedEntry(NamedTuple):
    """An entry of a change that this replica refused. Should `force` commit it, it is checked before it is used."""

    base: int
    component: str
    entry: Entry

    def is_in(self, entries: Entries) -> bool:
        return same(entries.get(self.component), self.entry)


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
        self._refused: list[_RefusedEntry] = []
        self._past: list[tuple[int, BuiltRevision]] = []
        """The earlier revisions that were built again for runs, with their numbers."""
        self._rollout_ended: asyncio.Event | None = None
        """Exists while a rollout's candidate is kept open here."""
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
        self._let_go_of_candidate()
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
        async with self._using_past(number, digest) as past:
            if self._rollout_ended is None and self.is_candidate(number):
                self._rollout_ended = asyncio.Event()
                self._service.tasks.spawn(self._keep_open(number, digest, self._rollout_ended))
            with past.pin() as pinned:
                yield pinned

    def _using_past(self, number: int, digest: str | None) -> AbstractAsyncContextManager[Extensions]:
        name, build = f"Revision {number}", partial(self._build_past, number, digest)
        return self.builder.host.pool.using(name, f"{name} {digest}".encode(), build)

    def is_candidate(self, number: int) -> bool:
        rollout = self.built.running_rollout if self.built else None
        return rollout is not None and rollout.candidate_revision == number

    async def _keep_open(self, number: int, digest: str | None, until: asyncio.Event) -> None:
        """Otherwise a candidate would be built again for each run that finds no other in progress."""
        async with self._using_past(number, digest):
            await until.wait()

    def _let_go_of_candidate(self) -> None:
        if self._rollout_ended:
            self._rollout_ended.set()
            self._rollout_ended = None

    async def _build_past(self, number: int, digest: str | None, closing: AsyncExitStack) -> Extensions:
        if digest is not None and digest == self.extensions.digest:
            entries = self.component_set.live.entries
        else:
            revision = await self.log.find(number, digest)
            digest = revision.digest
            entries = with_stores_of(self.component_set.live.entries, revision.entries)
        try:
            built = await self.component_set.build(entries)
        except HotplugError as error:
            await self.log.after(number)  # If NATS is away, that is the cause, and the caller may try again.
            raise ChangeRefused(f"Revision {number} cannot be built here. {error.message}") from None
        closing.push_async_callback(self.component_set.close, built)
        self._past.append((number, built))
        closing.callback(self._past.remove, (number, built))
        return self.component_set.facade_for(built, number, digest, debug=_asks_for_debug(self.entries))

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
        rollout = head.running_rollout
        if rollout is None or not self.is_candidate(rollout.candidate_revision):
            self._let_go_of_candidate()
        self.built = head
        self._rebuild_at = 0
        self._refused = [refused for refused in self._refused if refused.base >= head.number]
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
        self.component_set.commit(built, head.live_number, head.digest, debug=_asks_for_debug(self.entries))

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

    @contextmanager
    def _checking(self, entries: Entries, examine: Collection[str]) -> Iterator[set[str]]:
        """Gives the components that a build must health-check, and remembers them if it fails."""
        base = self.head.number if self.head else 0
        to_check = set(examine)
        for refused in self._refused:
            if refused.is_in(entries) and not refused.is_in(self.component_set.live.entries):
                to_check.add(refused.component)
        try:
            yield to_check
        except HotplugError:
            self._refused += [_RefusedEntry(base, component, entries[component]) for component in examine]
            raise
        self._refused = [refused for refused in self._refused if not refused.is_in(entries)]

    async def entries_at(self, base: int) -> Entries:
        """The entries that a proposal changes. One that is not based on the head has lost its race, and is refused."""
        await retry(self._verify_head)
        if self.head is None or self.head.number != base:
            raise Conflict(f"Revision {base} is no longer the latest. Try again.")
        return self.entries

    async def _announce_instantiation(self, kind: str, component: str) -> None:
        if (revision := self._debugged_revision()) is not None:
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
        live = self.component_set.live.instances
        for number, past in self._past:
            if not self.is_candidate(number):
                draining += [component for component, each in past.instances.items() if live.get(component) is not each]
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


def with_stores_of(live: Entries, past: Entries) -> Entries:
    """A past revision runs on today's stores: they hold the same data, and the old addresses may be gone.

    It also has today's plans, since a tenant has one set of limits whichever revisions its runs are on.
    """
    entries = {component: entry for component, entry in past.items() if kind_of(component) not in _ONLY_LIVE}
    for component, entry in live.items():
        target = entry.get("target", component) if kind_of(component) == "alias" else component
        if kind_of(target) in (*STORE_KINDS, "plan"):
            keeps_own_code = CODE in entry and apart_from_code(entry) == apart_from_code(past.get(component, {}))
            entries[component] = past[component] if keeps_own_code else entry
    return entries


def apart_from_code(entry: Entry) -> Entry:
    return {key: value for key, value in entry.items() if not key.startswith("$")}


def as_refusal(error: Exception) -> HotplugError:
    """What a build raised, in a form that can be sent to the registry."""
    return error if isinstance(error, HotplugError) else HotplugError(MASKER.mask(describe(error)))


def _asks_for_debug(entries: Entries) -> bool:
    """Whether a publisher, which runs in another process, wants debug events."""
    publishers = (entry for component, entry in entries.items() if component.startswith("event_publisher:"))
    return any((entry.get("filter") or {}).get("level") == "debug" for entry in publishers)
