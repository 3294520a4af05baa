"""The extensions of the revision that a run is pinned to, even one replaced before this replica started."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

from hotplug.extensions.facade import Extensions
from hotplug.extensions.lifecycle import Pool
from hotplug.registry.component_set import ComponentSet
from hotplug.service.revision_watcher import RevisionWatcher, asks_for_debug
from hotplug.types.ids import STORE_KINDS, kind_of

_ENGINE_STORES = set(STORE_KINDS) - {"embedding_store"}


class Revisions:
    def __init__(self, watcher: RevisionWatcher) -> None:
        self._watcher = watcher
        self._old = Pool()

    @asynccontextmanager
    async def pinned(self, number: int | None) -> AsyncIterator[Extensions]:
        """None is the latest. An old revision shares whatever it has in common with others, and lives while in use."""
        if number is None or number == self._watcher.extensions.revision:
            with self._watcher.extensions.pin() as pinned:
                yield pinned
        else:
            async with self._old.using(f"Revision {number}", b"%d" % number, partial(self._build, number)) as old:
                with old.pin() as pinned:
                    yield pinned

    async def _build(self, number: int, closing: AsyncExitStack) -> Extensions:
        """The stores are today's: they hold the same data, and their old addresses may be gone."""
        old, head = (await self._watcher.log.get(number)).entries, self._watcher.component_set.entries
        entries = {each: entry for each, entry in old.items() if kind_of(each) not in _ENGINE_STORES}
        entries |= {
            each: entry
            for each, entry in head.items()
            if kind_of(entry.get("target", each) if kind_of(each) == "alias" else each) in STORE_KINDS
        }
        component_set = ComponentSet(self._watcher.builder, Extensions(queue=True))
        closing.push_async_callback(component_set.aclose)
        component_set.commit(await component_set.stage(entries))
        component_set.extensions.stamp(number, debug=asks_for_debug(self._watcher.entries))
        return component_set.extensions
