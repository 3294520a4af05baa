"""A replica's side of the registry: it builds each revision that is committed."""

import asyncio
import logging
from collections.abc import Callable, Collection
from contextlib import suppress
from itertools import islice
from time import monotonic
from typing import NamedTuple, Self

from hotplug.events.pipeline import wants_debug
from hotplug.events.system import SystemEvents
from hotplug.extensions.facade import Extensions
from hotplug.extensions.factories import FactoryRegistry, Host
from hotplug.extensions.protocols import Patient
from hotplug.nats import outbox
from hotplug.nats.connection import retry
from hotplug.nats.revision_log import RevisionLog
from hotplug.registry.builder import ComponentBuilder
from hotplug.registry.component_set import ComponentSet, Staged
from hotplug.registry.importer import Importer
from hotplug.registry.validation import Validator
from hotplug.service.service import Service
from hotplug.types.base import Json
from hotplug.types.errors import Conflict, HotplugError, Unavailable
from hotplug.types.revisions import Entries, RevisionInfo, changed, same
from hotplug.types.specs import Entry

log = logging.getLogger(__name__)

REBUILD_PAUSE = 2
"""Seconds between tries at a revision that could not be built."""


class _Doubt(NamedTuple):
    """An entry of a change that this replica refused. Should `force` commit it, it is checked before it is used."""

    base: int
    component: str
    entry: Entry

    def is_in(self, entries: Entries) -> bool:
        return same(entries.get(self.component), self.entry)


def asks_for_debug(entries: Entries) -> bool:
    """Whether a publisher, which runs in another process, wants debug events."""
    filters = (entry.get("filter") or {} for each, entry in entries.items() if each.startswith("event_publisher:"))
    return any(wanted.get("level") == "debug" for wanted in filters)


class RevisionWatcher:
    def __init__(self, service: Service, kinds: Collection[str]) -> None:
        """`kinds` are those that this service builds."""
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
        host = Host(settings, Importer(self.log.bundle), service.nats)
        self.builder = ComponentBuilder(validator, host, kinds, self._instantiating)
        self.component_set = ComponentSet(self.builder, self.extensions)
        self._service = service
        self._system_events = SystemEvents.of_replica()
        self._advancing = asyncio.Lock()
        self._freeing: asyncio.Task[None] | None = None
        self._rebuild_at, self._build_failure = 0.0, ""
        self._doubts: list[_Doubt] = []

    async def __aenter__(self) -> Self:
        service = self._service
        await retry(self._read_head)
        service.checks.append(self._check)
        service.reports.append(self._report)
        service.on_ready.append(self._free_the_stranded)
        service.nats.monitor.on_reconnect.append(lambda: service.tasks.spawn(retry(self._read_head)))
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.component_set.aclose()

    def _report(self) -> dict[str, Json]:
        draining = [started.component for started in islice(self.component_set.draining, 100)]
        return {"revision": self.built.number if self.built else 0, "draining": draining}

    def _free_the_stranded(self) -> None:
        """A replaced store's server may never come back. What waits for it fails, and is taken up in the new one."""

        async def free() -> None:
            replaced = [started.instance for started in self.component_set.draining]
            await asyncio.gather(*(each.give_up_if_away() for each in replaced if isinstance(each, Patient)))

        if self.component_set.draining and (self._freeing is None or self._freeing.done()):
            self._freeing = self._service.tasks.spawn(free())

    async def catch_up(self) -> None:
        """The fence: returns once `extensions` is at least as new as the log was at this call."""
        await self._learn()
        if self.built is not self.head:
            async with self._advancing:
                await self._build()

    async def try_catch_up(self) -> Unavailable | None:
        """Like `catch_up`, for a task of its own: it returns what went wrong."""
        try:
            await self.catch_up()
        except Unavailable as error:
            return error
        return None

    async def _check(self) -> None:
        """A build may take longer than a check may, so it goes on when the check gives up."""
        if error := await asyncio.shield(self._service.tasks.spawn(self.try_catch_up())):
            raise error

    async def _learn(self) -> None:
        known = self.head
        if (following := await self.log.after(known.number if known else 0)) is None:
            return
        if await self.log.after(following.number):
            await self._read_head()
        elif self.head is known:
            self._adopt(following, changed(self.entries, following.differences))
        else:
            await self._learn()

    async def _read_head(self) -> None:
        """Also notices a log that was restored from a backup, and so went back."""
        known, head = self.head, await self.log.head()
        if self.head is not known:
            await self._learn()
        elif known is None or (known.number, known.time) != (head.number, head.time):
            self._adopt(head.info(), head.entries)

    def _adopt(self, head: RevisionInfo, entries: Entries) -> None:
        self.head, self.entries, self.publishers = head, entries, outbox.publishers(entries)
        self._rebuild_at = 0

    async def _build(self) -> None:
        head, entries = self.head, self.entries
        if head is None or self.built is head:
            return
        if monotonic() < self._rebuild_at:
            raise Unavailable(self._build_failure)
        try:
            staged = await self.stage(entries)
        except HotplugError as error:
            cause = f"Revision {head.number} cannot be built here. {error.message}"
            self._rebuild_at = monotonic() + REBUILD_PAUSE if self.head is head else 0
            self._build_failure = cause
            self._service.mark_unready(cause)
            raise Unavailable(cause) from None
        self.component_set.commit(staged)
        self.extensions.stamp(head.number, debug=asks_for_debug(entries))
        self.built = head
        self._doubts = [doubt for doubt in self._doubts if doubt.base >= head.number]
        self.builder.validator.forget_all_but(entries)
        log.info("On revision %d", head.number)
        for callback in self.on_commit:
            callback()

    async def stage(self, entries: Entries, examine: Collection[str] = ()) -> Staged:
        """Builds `entries` beside what is in use, and health-checks those to `examine` and those in doubt."""
        present, base = self.component_set.entries, self.head.number if self.head else 0
        doubted = (doubt.component for doubt in self._doubts if doubt.is_in(entries) and not doubt.is_in(present))
        try:
            staged = await self.component_set.stage(entries, {*examine, *doubted})
        except HotplugError:
            self._doubts += [_Doubt(base, each, entries[each]) for each in examine]
            raise
        self._doubts = [doubt for doubt in self._doubts if not doubt.is_in(entries)]
        return staged

    async def entries_at(self, base: int) -> Entries:
        """A proposal on anything but the head has lost its race, and is not worth building."""
        await retry(self._learn)
        if self.head is None or self.head.number != base:
            raise Conflict(f"Revision {base} is no longer the latest. Try again.")
        return self.entries

    async def _instantiating(self, kind: str, component: str) -> None:
        with self.extensions.pin() as pinned:
            if wants_debug(pinned):
                event = self._system_events.event(
                    kind, component, pinned.revision, {"replica": self._service.id}, "debug"
                )
                with suppress(Unavailable):
                    await outbox.announce(self._service.nats, [event])
