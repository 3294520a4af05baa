"""Builds, starts and health-checks the instance of one entry, and says what went wrong."""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

from pydantic_core import to_json

from hotplug.code.importer import explain
from hotplug.extensions.factories import BuildContext, Factory, Host
from hotplug.extensions.lifecycle import Started
from hotplug.extensions.protocols import Checkable
from hotplug.extensions.secrets import MASKER
from hotplug.extensions.wrappers import unwrapped
from hotplug.registry import discovery
from hotplug.registry.entries import type_of
from hotplug.registry.validation import Validator
from hotplug.types.base import Json
from hotplug.types.errors import ChangeRefused, HotplugError, Problem, refusal
from hotplug.types.ids import SECTION_OF
from hotplug.types.revisions import CODE, RELOADED
from hotplug.types.specs import Entry

AT_ONCE = 32
"""Components built together. Thousands in one turn of the loop would stall runs and heartbeats."""
MAX_PROBLEMS = 20

_OWN_CODES = ("duplicate_component", "invalid_schema", "component_type_mismatch", "invalid_manifest")
"""What is wrong with the change keeps its code; what is wrong with the world is `change_refused`."""


async def _tell_nobody(kind: str, component: str) -> None:
    pass


@dataclass(frozen=True)
class ComponentBuilder:
    """Turns entries into running instances, which it takes from the host's pool where they run already."""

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
            instance = await instance.build(BuildContext(component, self.host, closing, code))
        await self.notify("registry.instantiate_completed", component)
        return instance

    async def examine(self, component: str, entry: Entry) -> dict[str, Json]:
        """Health-checks the entry's instance, and returns its descriptor."""
        started = await self.acquire(component, entry)
        try:
            own = unwrapped(started.instance)
            if isinstance(own, Checkable):
                await own.check()
            spec = self.validator.spec(component, entry)
            found = discovery.descriptor_of(component, type_of(component, entry), spec, started.instance)
            return found | await discovery.contents(component, started.instance)
        finally:
            await self.release(started)

    async def each(self, components: Collection[str], work: Callable[[str], Awaitable[None]]) -> None:
        """Does `work` for each component, within the time limit. Raises with what went wrong."""
        seconds = self.host.settings.prepare_timeout
        waiting = iter(components)
        problems: list[Problem] = []

        async def worker() -> None:
            while len(problems) < MAX_PROBLEMS and (component := next(waiting, None)):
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


def _problem(component: str, error: Exception) -> Problem:
    if isinstance(error, HotplugError):
        code = error.code if error.code in _OWN_CODES else ChangeRefused.code
        message = error.message.removeprefix(f"{component}.").removeprefix(f"{component}: ")
        return Problem(code=code, message=MASKER.mask(message), component=component)
    return ChangeRefused.problem(MASKER.mask(explain(error)), component)
