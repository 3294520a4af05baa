"""Keeps an `Extensions` in step with a set of entries: build what changed, swap it in at once, drain the rest."""

import asyncio
import traceback
from collections.abc import Awaitable, Callable, Collection
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from functools import partial
from graphlib import TopologicalSorter
from typing import Any

from pydantic_core import to_json

from hotplug.data.base import Json
from hotplug.data.errors import ChangeRefused, HotplugError, Problem, describe, refusal
from hotplug.data.ids import SECTION_OF, kind_of, name_of
from hotplug.data.revisions import CODE, RELOADED, Entries, Revision, same
from hotplug.data.specs import Entry
from hotplug.extensions.facade import Extensions
from hotplug.extensions.factories import Factory, Host, Site
from hotplug.extensions.lifecycle import Started
from hotplug.extensions.point import Hold
from hotplug.extensions.protocols import Checkable
from hotplug.extensions.secrets import VAULT
from hotplug.extensions.tasks import Tasks
from hotplug.extensions.wrappers import unwrapped
from hotplug.registry import discovery
from hotplug.registry.changes import Proposal
from hotplug.registry.entries import type_of
from hotplug.registry.importer import PREFIX
from hotplug.registry.validation import Validator, resolve

AT_ONCE = 32
"""Components built together. Thousands in one turn of the loop would stall runs and heartbeats."""
MOST_PROBLEMS = 20

_OWN_CODES = ("duplicate_component", "invalid_schema", "component_type_mismatch", "invalid_manifest")
"""What is wrong with the change keeps its code; what is wrong with the world is `change_refused`."""


async def _tell_nobody(kind: str, component: str) -> None:
    pass


@dataclass(frozen=True)
class Workshop:
    """What the assemblies of one process share."""

    validator: Validator
    host: Host
    kinds: Collection[str] = frozenset(SECTION_OF)
    """The kinds of component that this process builds."""
    notify: Callable[[str, str], Awaitable[None]] = _tell_nobody
    """Told the kind of event and the component as each instantiation starts and completes."""

    async def acquire(self, component: str, entry: Entry) -> Started:
        fingerprint = to_json([component, entry], fallback=id)
        return await self.host.pool.acquire(component, fingerprint, partial(self._start, component, entry))

    async def release(self, started: Started) -> None:
        await self.host.pool.release(started)

    async def _start(self, component: str, entry: Entry, closing: AsyncExitStack) -> object:
        await self.notify("registry.instantiate_started", component)
        instance: Any = self.validator.resolved(component, entry)
        if isinstance(instance, Factory):
            code = f"{entry[CODE]}.{entry.get(RELOADED, '')}" if CODE in entry else None
            instance = await instance.build(Site(component, self.host, closing, code))
        await self.notify("registry.instantiate_completed", component)
        return instance

    async def examine(self, component: str, entry: Entry) -> dict[str, Json]:
        """Health-checks the entry's instance, and returns its descriptor."""
        started = await self.acquire(component, entry)
        try:
            if isinstance(own := unwrapped(started.instance), Checkable):
                await own.check()
            spec = self.validator.spec(component, entry)
            found = discovery.describe(component, type_of(component, entry), spec, started.instance)
            return found | await discovery.contents(component, started.instance)
        finally:
            await self.release(started)

    async def each(self, components: Collection[str], work: Callable[[str], Awaitable[None]]) -> None:
        """Does `work` for each component, within the time limit. Raises with what went wrong."""
        seconds, waiting = self.host.settings.prepare_timeout, iter(components)
        problems: list[Problem] = []

        async def worker() -> None:
            while len(problems) < MOST_PROBLEMS and (component := next(waiting, None)):
                try:
                    async with asyncio.timeout(seconds) as limit:
                        await work(component)
                except Exception as error:
                    late = ChangeRefused(f"It was not ready within prepare_timeout ({seconds:g} s).")
                    problems.append(_problem(component, late if limit.expired() else error))
                await asyncio.sleep(0)

        async with asyncio.TaskGroup() as workers:
            for _ in range(min(len(components), AT_ONCE)):
                workers.create_task(worker())
        if problems:
            raise refusal(sorted(problems, key=str))


@dataclass
class Staged:
    """Instances that are running but not yet in use, in the order in which they started."""

    entries: Entries
    started: dict[str, Started] = field(default_factory=dict)
    descriptors: dict[str, Json] = field(default_factory=dict)


class Assembly:
    def __init__(self, workshop: Workshop, extensions: Extensions) -> None:
        self.extensions = extensions
        self.entries: Entries = {}
        self.draining: dict[Started, list[Hold[Any]]] = {}
        """Replaced instances, each with the holds that it waits for."""
        self._workshop = workshop
        self._started: dict[str, Started] = {}
        self._retiring = Tasks()
        self._closing = Tasks()

    async def stage(self, entries: Entries, examine: Collection[str] = ()) -> Staged:
        """Starts what differs from the present entries, dependencies first, and health-checks those in `examine`.

        A failure closes what it had started.
        """
        workshop, present = self._workshop, self.entries
        staged = Staged({each: entry for each, entry in entries.items() if kind_of(each) in workshop.kinds})

        async def start(component: str) -> None:
            staged.started[component] = await workshop.acquire(component, entries[component])

        async def check(component: str) -> None:
            staged.descriptors[component] = await workshop.examine(component, entries[component])

        try:
            new = [each for each, entry in staged.entries.items() if not same(present.get(each), entry)]
            order = self._order(new, entries)
            order.prepare()
            while ready := order.get_ready():
                await workshop.each(ready, start)
                order.done(*ready)
            await workshop.each([each for each in examine if each in staged.entries], check)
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


def _problem(component: str, error: Exception) -> Problem:
    if isinstance(error, HotplugError):
        code = error.code if error.code in _OWN_CODES else ChangeRefused.code
        message = error.message.removeprefix(f"{component}.").removeprefix(f"{component}: ")
        return Problem(code=code, message=VAULT.mask(message), component=component)
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename.startswith(PREFIX)]
    place = f" (at {frames[-1].filename.partition('/')[2]}:{frames[-1].lineno})" if frames else ""
    remedy = " Install it on every replica." if isinstance(error, ModuleNotFoundError) else ""
    return ChangeRefused.problem(VAULT.mask(f"{describe(error).removesuffix('.')}{place}.{remedy}"), component)
