"""The revisions that runs need beside the live one: those that they started on, and a rollout's candidate."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from functools import partial

from hotplug.code.versions import apart_from_code
from hotplug.extensions.facade import Extensions
from hotplug.extensions.lifecycle import Pool
from hotplug.nats.revision_log import RevisionLog
from hotplug.registry.component_set import BuiltRevision, ComponentSet
from hotplug.support.tasks import Tasks
from hotplug.types.errors import ChangeRefused, HotplugError
from hotplug.types.ids import STORE_KINDS, kind_of
from hotplug.types.revisions import CODE, Entries
from hotplug.types.rollouts import Rollout

_ONLY_LIVE = {*STORE_KINDS, "plan"} - {"embedding_store"}
"""A past revision keeps none of its own entries of these kinds."""


class OtherRevisions:
    """Builds a revision when a run needs it, and closes it after the last such run.

    A candidate stays open until its rollout ends. Otherwise it would be built for each run that finds no other in
    progress.
    """

    def __init__(
        self, log: RevisionLog, component_set: ComponentSet, pool: Pool, tasks: Tasks, debug: Callable[[], bool]
    ) -> None:
        """`debug` says whether a publisher wants debug events now."""
        self.candidate: int | None = None
        """The number of the running rollout's candidate."""
        self._log = log
        self._component_set = component_set
        self._pool = pool
        self._tasks = tasks
        self._debug = debug
        self._open: list[tuple[int, BuiltRevision]] = []
        """With their numbers."""
        self._rollout_ended: asyncio.Event | None = None
        """Exists while the candidate is kept open."""

    def follow(self, running: Rollout | None) -> None:
        """Call it after each commit. It lets go of a candidate whose rollout is over."""
        candidate = running.candidate_revision if running else None
        if self._rollout_ended and candidate != self.candidate:
            self._rollout_ended.set()
            self._rollout_ended = None
        self.candidate = candidate

    @asynccontextmanager
    async def pinned(self, number: int, digest: str | None) -> AsyncIterator[Extensions]:
        """See `RevisionWatcher.pinned`."""
        async with self._using(number, digest) as extensions:
            if self._rollout_ended is None and number == self.candidate:
                self._rollout_ended = asyncio.Event()
                self._tasks.spawn(self._keep_open(number, digest, self._rollout_ended))
            with extensions.pin() as pinned:
                yield pinned

    def draining(self) -> Iterator[str]:
        """The components whose old instances are open only for runs of past revisions."""
        live = self._component_set.live.instances
        for number, built in self._open:
            if number != self.candidate:
                yield from (component for component, each in built.instances.items() if live.get(component) is not each)

    def _using(self, number: int, digest: str | None) -> AbstractAsyncContextManager[Extensions]:
        name = f"Revision {number}"
        return self._pool.using(name, f"{name} {digest}".encode(), partial(self._build, number, digest))

    async def _keep_open(self, number: int, digest: str | None, until: asyncio.Event) -> None:
        async with self._using(number, digest):
            await until.wait()

    async def _build(self, number: int, digest: str | None, closing: AsyncExitStack) -> Extensions:
        component_set = self._component_set
        if digest is not None and digest == component_set.extensions.digest:
            entries = component_set.live.entries
        else:
            revision = await self._log.find(number, digest)
            digest = revision.digest
            entries = with_stores_of(component_set.live.entries, revision.entries)
        try:
            built = await component_set.build(entries)
        except HotplugError as error:
            await self._log.after(number)  # If NATS is away, that is the cause, and the caller may try again.
            raise ChangeRefused(f"Revision {number} cannot be built here. {error.message}") from None
        closing.push_async_callback(component_set.close, built)
        self._open.append((number, built))
        closing.callback(self._open.remove, (number, built))
        return component_set.facade_for(built, number, digest, debug=self._debug())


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
