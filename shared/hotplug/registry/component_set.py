"""Keeps an `Extensions` in step with the registry: build a revision, swap it in at once, and close the old one."""

import asyncio
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from graphlib import TopologicalSorter

from hotplug.extensions.facade import Extensions
from hotplug.extensions.lifecycle import Started
from hotplug.registry.builder import ComponentBuilder
from hotplug.registry.changes import Proposal
from hotplug.registry.validation import resolve
from hotplug.support.refcount import RefCount
from hotplug.support.tasks import Tasks
from hotplug.types.base import Json
from hotplug.types.ids import SECTION_OF, kind_of, name_of
from hotplug.types.revisions import Entries, Revision, same
from hotplug.types.specs import Need


@dataclass(frozen=True, eq=False)
class BuiltRevision:
    """A revision's entries with their running instances. It never changes, and it keeps all of them open.

    Revisions share the instance of an entry that they have in common. It is closed with the last of them.
    """

    entries: Entries = field(default_factory=dict)
    instances: Mapping[str, Started] = field(default_factory=dict)
    needs: Mapping[str, list[Need]] = field(default_factory=dict)
    """What each component depends on."""
    descriptors: Mapping[str, Json] = field(default_factory=dict)
    """Those of the components that were health-checked."""
    users: RefCount = field(default_factory=RefCount)
    """The runs, and other blocks of code, that have it pinned."""

    def start_order(self, components: Collection[str]) -> "TopologicalSorter[str]":
        """Orders some of its components so that each comes after those that it depends on."""
        among = set(components)
        order: TopologicalSorter[str] = TopologicalSorter()
        for component in components:
            needed = {resolve(self.entries, need.component) for need in self.needs[component] if not need.is_handoff}
            order.add(component, *among.intersection(needed))
        return order


class ComponentSet:
    """The built revisions of one process: the live one, and the older ones that runs still use."""

    def __init__(self, builder: ComponentBuilder, extensions: Extensions) -> None:
        self.extensions = extensions
        self.live = BuiltRevision()
        self._builder = builder
        self._retired: list[BuiltRevision] = []
        """Those that are open only for their users, the oldest first."""
        self._draining = Tasks()
        self._closing = Tasks()

    async def build(self, entries: Entries, examine: Collection[str] = ()) -> BuiltRevision:
        """Starts what the live revision lacks, dependencies first, and health-checks the components in `examine`.

        The caller must `commit` or `close` the result. A failure closes what had been started.
        """
        builder = self._builder
        live = self.live
        own_entries = {each: entry for each, entry in entries.items() if kind_of(each) in builder.kinds}
        builder.host.import_code.expect(own_entries)
        instances: dict[str, Started] = {}
        needs: dict[str, list[Need]] = {}
        descriptors: dict[str, Json] = {}
        built = BuiltRevision(own_entries, instances, needs, descriptors)
        for component, entry in own_entries.items():
            if component in live.instances and same(live.entries[component], entry):
                instances[component] = live.instances[component]
                instances[component].users.acquire()
                needs[component] = live.needs[component]
            else:
                needs[component] = builder.validator.needs(component, entry)

        async def start(component: str) -> None:
            instances[component] = await builder.acquire(component, entries[component])

        async def check(component: str) -> None:
            descriptors[component] = await builder.examine(component, entries[component])

        try:
            order = built.start_order([each for each in own_entries if each not in instances])
            order.prepare()
            while ready := order.get_ready():
                await builder.each(ready, start)
                order.done(*ready)
            await builder.each([each for each in examine if each in own_entries], check)
        except BaseException:
            await self.close(built)
            raise
        return built

    def commit(self, built: BuiltRevision, number: int, digest: str | None, *, debug: bool = False) -> None:
        """Makes `built` the live revision without yielding, so that no run sees only a part of it."""
        replaced, self.live = self.live, built
        _swap(self.extensions, replaced, built)
        self.extensions.stamp(number, digest, built.users, debug=debug)
        self.retire(replaced)

    async def adopt(self, proposal: Proposal) -> Revision:
        """Prepare and commit in one, where this process is the only replica."""
        built = await self.build(proposal.entries, proposal.to_examine)
        try:
            revision = proposal.revision(built.descriptors)
            if not proposal.change.dry_run:
                self.commit(built, revision.live_number, revision.digest)
            return revision
        finally:
            if built is not self.live:
                await self.close(built)

    def facade_for(self, built: BuiltRevision, number: int, digest: str | None, *, debug: bool) -> Extensions:
        """A facade of its own for a revision that is not the live one."""
        extensions = Extensions(queue=self.extensions.queue)
        _swap(extensions, BuiltRevision(), built)
        extensions.stamp(number, digest, built.users, debug=debug)
        return extensions

    def in_place_of_live(self, built: BuiltRevision, number: int, digest: str) -> Extensions:
        """Like `facade_for`, and with all that was registered directly on the live revision's."""
        extensions = Extensions(queue=self.extensions.queue)
        for kind in SECTION_OF:
            if kind != "event_publisher" or extensions.queue:
                for name, instance in self.extensions.point(kind).items():
                    extensions.point(kind).register(name, instance)
        _swap(extensions, self.live, built)
        extensions.stamp(number, digest, built.users)
        return extensions

    def retire(self, built: BuiltRevision) -> None:
        """Closes a revision in the background, once it has no users."""

        async def close_when_unused() -> None:
            await built.users.wait_until_unused()
            self._retired.remove(built)
            await self.close(built)

        self._retired.append(built)
        self._draining.spawn(close_when_unused())

    def draining(self) -> Iterator[Started]:
        """The instances that are open only for the users of retired revisions."""
        seen = set(self.live.instances.values()) if self._retired else set()
        for built in self._retired:
            for started in built.instances.values():
                if started not in seen:
                    seen.add(started)
                    yield started

    async def close(self, built: BuiltRevision) -> None:
        """Closes the instances that no other revision has. That goes on to its end even if the caller is cancelled."""
        await asyncio.wait([self._closing.spawn(self._release_instances(built))])

    async def _release_instances(self, built: BuiltRevision) -> None:
        """Each is closed before those that it depends on. Shared ones are kept until then, as it may need them."""
        held = dict(built.instances)
        while unshared := [component for component, started in held.items() if started.users.count == 1]:
            for component in reversed(list(built.start_order(unshared).static_order())):
                await self._builder.release(held.pop(component))
        for started in held.values():
            started.users.release()

    async def aclose(self) -> None:
        """Closes every revision now, whether or not it has users."""
        await self._draining.aclose()
        await self._closing.join()
        revisions = [*self._retired, self.live]
        self._retired = []
        self.live = BuiltRevision()
        _swap(self.extensions, revisions[-1], self.live)

        async def close_all() -> None:
            for built in revisions:
                await self._release_instances(built)

        await asyncio.wait([self._closing.spawn(close_all())])


def _swap(extensions: Extensions, old: BuiltRevision, new: BuiltRevision) -> None:
    """Registers what differs between two revisions. What the user registered directly stays."""
    for component in old.instances.keys() - new.instances.keys():
        point = extensions.point(kind_of(component))
        if name_of(component) in point:
            point.unregister(name_of(component), force=True)
    for component, started in new.instances.items():
        if old.instances.get(component) is not started:
            extensions.point(kind_of(component)).register_or_replace(name_of(component), started.instance)
