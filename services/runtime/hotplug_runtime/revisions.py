"""The extensions of the revision that a run is pinned to, even one replaced before this replica started."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from hotplug.data.ids import STORE_KINDS, kind_of
from hotplug.extensions.facade import Extensions
from hotplug.registry.assembly import Assembly
from hotplug.transport.follower import Follower, asks_for_debug

_ENGINE_STORES = set(STORE_KINDS) - {"embedding_store"}


@dataclass
class _Old:
    assembly: Assembly
    building: asyncio.Lock = field(default_factory=asyncio.Lock)
    users: int = 0


class Revisions:
    def __init__(self, follower: Follower) -> None:
        self._follower = follower
        self._old: dict[int, _Old] = {}

    @asynccontextmanager
    async def pinned(self, number: int | None) -> AsyncIterator[Extensions]:
        """None is the latest. An old revision shares whatever it has in common with others, and lives while in use."""
        if number in (None, self._follower.extensions.revision):
            with self._follower.extensions.pin() as pinned:
                yield pinned
            return
        assert number is not None
        if number not in self._old:
            self._old[number] = _Old(Assembly(self._follower.workshop, Extensions(queue=True)))
        old = self._old[number]
        old.users += 1
        try:
            async with old.building:
                if not old.assembly.entries:
                    await self._build(old.assembly, number)
            with old.assembly.extensions.pin() as pinned:
                yield pinned
        finally:
            old.users -= 1
            if not old.users:
                del self._old[number]
                await asyncio.shield(old.assembly.aclose())

    async def _build(self, assembly: Assembly, number: int) -> None:
        """The stores are today's: they hold the same data, and their old addresses may be gone."""
        old, head = (await self._follower.log.get(number)).entries, self._follower.assembly.entries
        entries = {each: entry for each, entry in old.items() if kind_of(each) not in _ENGINE_STORES}
        entries |= {
            each: entry
            for each, entry in head.items()
            if kind_of(entry.get("target", each) if kind_of(each) == "alias" else each) in STORE_KINDS
        }
        assembly.commit(await assembly.stage(entries))
        assembly.extensions.stamp(number, debug=asks_for_debug(self._follower.entries))
