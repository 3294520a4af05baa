"""Keeps an `Extensions` in step with a set of entries: build what changed, swap it in at once, drain the rest."""

import asyncio
from collections.abc import Collection
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from typing import Any

from hotplug.extensions.facade import Extensions
from hotplug.extensions.lifecycle import Started
from hotplug.extensions.point import Hold
from hotplug.registry.builder import ComponentBuilder
from hotplug.registry.changes import Proposal
from hotplug.registry.validation import resolve
from hotplug.support.tasks import Tasks
from hotplug.types.base import Json
from hotplug.types.ids import kind_of, name_of
from hotplug.types.revisions import Entries, Revision, same


@dataclass
class Staged:
    """Instances that are running but not yet in use, in the order in which they started."""

    entries: Entries
    started: dict[str, Started] = field(default_factory=dict)
    descriptors: dict[str, Json] = field(default_factory=dict)


class ComponentSet:
    def __init__(self, builder: ComponentBuilder, extensions: Extensions) -> None:
        self.extensions = extensions
        self.entries: Entries = {}
        self.draining: dict[Started, list[Hold[Any]]] = {}
        """Replaced instances, each with the holds that it waits for."""
        self._workshop = builder
        self._started: dict[str, Started] = {}
        self._retiring = Tasks()
        self._closing = Tasks()

    async def stage(self, entries: Entries, examine: Collection[str] = ()) -> Staged:
        """Starts what differs from the present entries, dependencies first, and health-checks those in `examine`.

        A failure closes what it had started.
        """
        builder, present = self._workshop, self.entries
        staged = Staged({each: entry for each, entry in entries.items() if kind_of(each) in builder.kinds})

        async def start(component: str) -> None:
            staged.started[component] = await builder.acquire(component, entries[component])

        async def check(component: str) -> None:
            staged.descriptors[component] = await builder.examine(component, entries[component])

        try:
            new = [each for each, entry in staged.entries.items() if not same(present.get(each), entry)]
            order = self._order(new, entries)
            order.prepare()
            while ready := order.get_ready():
                await builder.each(ready, start)
                order.done(*ready)
            await builder.each([each for each in examine if each in staged.entries], check)
        except BaseException:
            await self.discard(staged)
            raise
        return staged

    async def adopt(self, proposal: Proposal) -> Revision:
        """Prepare and commit in one, where this process is the only replica."""
        staged = await self.stage(proposal.entries, proposal.to_examine)
        try:
            revision = proposal.revision(staged.descriptors)
            if not proposal.change.dry_run:
                self.commit(staged)
                self.extensions.stamp(revision.number)
            return revision
        finally:
            await self.discard(staged)

    def _order(self, components: Collection[str], entries: Entries) -> "TopologicalSorter[str]":
        needs, among = self._workshop.validator.needs, set(components)
        found = ({resolve(entries, need.component) for need in needs(each, entries[each])} for each in components)
        return TopologicalSorter({each: among & needed for each, needed in zip(components, found, strict=True)})

    def commit(self, staged: Staged) -> None:
        """Swaps everything in without yielding, so that no run sees a part of it."""
        retired = self._retire(self._started.keys() & staged.started.keys() | self._started.keys() - staged.entries)
        for component, started in staged.started.items():
            self.extensions.point(kind_of(component)).register_or_replace(name_of(component), started.instance)
        self._started |= staged.started
        self.entries, staged.started = staged.entries, {}
        if retired:
            self._retiring.spawn(self._drain(retired))

    def _retire(self, components: Collection[str]) -> list[Started]:
        """Takes components out of use. Each comes before those that it depends on."""
        retired = [self._started.pop(each) for each in self._order(components, self.entries).static_order()][::-1]
        for old in retired:
            point, name = self.extensions.point(kind_of(old.component)), name_of(old.component)
            if name in point:
                point.unregister(name, force=True)
            if old in self.draining:  # It came back with a rollback, and so has been acquired twice.
                old.users -= 1
            self.draining[old] = point.holds_on(old.instance)
        return retired

    async def _drain(self, retired: list[Started]) -> None:
        while retired := [old for old in retired if old in self.draining]:
            holds = {old: [hold for hold in self.draining[old] if hold.holders] for old in retired}
            if free := [old for old in retired if not holds[old]]:
                await self._close(free)
            else:
                releases = {hold.released() for each in holds.values() for hold in each}
                await asyncio.wait(releases, return_when=asyncio.FIRST_COMPLETED)

    async def _close(self, instances: list[Started]) -> None:
        """One after another, and to the end even if the caller is cancelled."""

        async def close() -> None:
            for old in instances:
                await self._workshop.release(old)

        for old in instances:
            del self.draining[old]
        await asyncio.wait([self._closing.spawn(close())])

    async def discard(self, staged: Staged) -> None:
        while staged.started:
            await self._workshop.release(staged.started.popitem()[1])

    async def aclose(self) -> None:
        """Closes everything now, held or not, each component before those that it depends on."""
        await self._retiring.aclose()
        await self._closing.join()
        self._retire(list(self._started))
        self.entries = {}
        await self._close(list(self.draining))
