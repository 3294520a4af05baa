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
from hotplug.data.revisions import CODE, Entries
from hotplug.data.specs import Entry
from hotplug.extensions.facade import Extensions
from hotplug.extensions.factories import Factory, Host, Site
from hotplug.extensions.lifecycle import Pool, Started
from hotplug.extensions.protocols import Checkable
from hotplug.extensions.secrets import VAULT
from hotplug.extensions.tasks import Tasks
from hotplug.registry import discovery
from hotplug.registry.validation import Validator, resolve, type_of
from hotplug.registry.vectors import BEAR_ON_VECTORS, VectorUse, check_vectors


async def _tell_nobody(kind: str, component: str) -> None:
    pass


@dataclass(frozen=True)
class Workshop:
    """What the assemblies of one process share."""

    validator: Validator
    host: Host
    kinds: Collection[str] = tuple(SECTION_OF)
    """The kinds of component that this process builds."""
    notify: Callable[[str, str], Awaitable[None]] = _tell_nobody
    """Told the kind of event and the component as each instantiation starts and completes."""
    pool: Pool = field(default_factory=Pool)

    async def acquire(self, component: str, entry: Entry) -> Started:
        fingerprint = to_json([component, entry], fallback=id)
        return await self.pool.acquire(component, fingerprint, partial(self._start, component, entry))

    async def _start(self, component: str, entry: Entry, closing: AsyncExitStack) -> object:
        await self.notify("registry.instantiate_started", component)
        instance: Any = self.validator.resolved(component, entry)
        if isinstance(instance, Factory):
            instance = await instance.build(Site(component, self.host, closing, entry.get(CODE)))
        await self.notify("registry.instantiate_completed", component)
        return instance


@dataclass
class Staged:
    """Instances that are running but not yet in use, in the order in which they started."""

    entries: Entries
    started: dict[str, Started] = field(default_factory=dict)


class Assembly:
    def __init__(self, workshop: Workshop, extensions: Extensions) -> None:
        self.extensions = extensions
        self.entries: Entries = {}
        self.draining: list[Started] = []
        self._workshop = workshop
        self._started: dict[str, Started] = {}
        self._retiring = Tasks()

    async def stage(self, entries: Entries) -> Staged:
        """Starts what differs from the present entries, dependencies first. A failure closes what it had started."""
        entries = {each: entry for each, entry in entries.items() if kind_of(each) in self._workshop.kinds}
        changed = {each: entry for each, entry in entries.items() if self.entries.get(each) != entry}
        staged = Staged(entries)

        async def start(component: str) -> None:
            staged.started[component] = await self._workshop.acquire(component, entries[component])

        try:
            order = TopologicalSorter({each: self._needs(each, entries) & changed.keys() for each in changed})
            order.prepare()
            while ready := order.get_ready():
                if problems := await self._each(ready, start):
                    raise refusal(problems)
                order.done(*ready)
        except BaseException:
            await self.discard(staged)
            raise
        return staged

    def _needs(self, component: str, entries: Entries) -> set[str]:
        needs = self._workshop.validator.needs(component, entries[component])
        return {found for need in needs if (found := resolve(entries, need.component))}

    async def _each(self, components: Collection[str], work: Callable[[str], Awaitable[None]]) -> list[Problem]:
        """Does `work` for each component at once, within the time limit, and returns what went wrong."""
        seconds = self._workshop.host.settings.prepare_timeout

        async def attempt(component: str) -> Problem | None:
            try:
                async with asyncio.timeout(seconds) as limit:
                    await work(component)
            except Exception as error:
                late = ChangeRefused(f"It was not ready within prepare_timeout ({seconds:g} s).")
                return _problem(component, late if limit.expired() else error)
            return None

        return [problem for problem in await asyncio.gather(*map(attempt, components)) if problem]

    async def examine(self, staged: Staged, components: Collection[str]) -> tuple[dict[str, Json], list[Problem]]:
        """Health-checks and describes those of `components` that are built here."""
        descriptors: dict[str, Json] = {}

        async def examine(component: str) -> None:
            entry, instance = staged.entries[component], self._instance(staged, component)
            if isinstance(instance, Checkable):
                await instance.check()
            spec = self._workshop.validator.spec(component, entry)
            descriptor = await discovery.describe(component, type_of(component, entry), spec, instance)
            descriptors[component] = descriptor.model_dump(mode="json", exclude_defaults=True)

        problems = await self._each([each for each in components if each in staged.entries], examine)
        if not problems and any(kind_of(each) in BEAR_ON_VECTORS for each in staged.started):
            before, after = self._vector_use(Staged(self.entries)), self._vector_use(staged)
            stores = [each for each in staged.entries if kind_of(each) == "embedding_store"]
            problems = await self._each(
                stores, lambda store: check_vectors(store, self._instance(staged, store), before, after)
            )
        return descriptors, problems

    def _instance(self, staged: Staged, component: str) -> Any:
        return (staged.started.get(component) or self._started[component]).instance

    def _vector_use(self, staged: Staged) -> VectorUse:
        providers = (each for each in staged.entries if kind_of(each) == "embedding_provider")
        models = {provider: self._instance(staged, provider).model for provider in providers}
        return VectorUse(models, [self._needs(each, staged.entries) for each in staged.entries] if models else [])

    def commit(self, staged: Staged) -> None:
        """Swaps everything in without yielding, so that no run sees a part of it."""
        gone = [each for each in self._started if each in staged.started or each not in staged.entries]
        retired = [self._started.pop(each) for each in gone]
        for old in retired:
            self.extensions.point(kind_of(old.component)).unregister(name_of(old.component), force=True)
        for component, started in staged.started.items():
            self.extensions.point(kind_of(component)).register_or_replace(name_of(component), started.instance)
        self._started |= staged.started
        staged.started = {}
        self.entries = staged.entries
        if retired:
            self.draining += retired
            self._retiring.spawn(self._retire(retired))

    async def _retire(self, retired: list[Started]) -> None:
        for old in reversed(retired):
            await self.extensions.point(kind_of(old.component)).drained(old.instance)
            self.draining.remove(old)
            await asyncio.shield(self._workshop.pool.release(old))

    async def discard(self, staged: Staged) -> None:
        while staged.started:
            await self._workshop.pool.release(staged.started.popitem()[1])

    async def aclose(self) -> None:
        """Closes everything now, held or not, each component before those that it depends on."""
        await self._retiring.aclose()
        order = TopologicalSorter({each: self._needs(each, self.entries) for each in self._started}).static_order()
        alive = [*(self._started.pop(each) for each in list(order)), *self.draining]
        self.entries, self.draining = {}, []
        for started in reversed(alive):
            await self._workshop.pool.release(started)


def _problem(component: str, error: Exception) -> Problem:
    if isinstance(error, HotplugError):
        # What is wrong with the change keeps its code; what is wrong with the world refuses it.
        own = error.code in ("invalid_schema", "component_type_mismatch", "data_loss", "invalid_manifest")
        return Problem(
            code=error.code if own else ChangeRefused.code, message=VAULT.mask(error.message), component=component
        )
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename.startswith("hotplug_code")]
    place = f" (at {frames[-1].filename.partition('/')[2]}:{frames[-1].lineno})" if frames else ""
    remedy = " Install it on every replica." if isinstance(error, ModuleNotFoundError) else ""
    return ChangeRefused.problem(VAULT.mask(f"{describe(error)}{place}.{remedy}"), component)
