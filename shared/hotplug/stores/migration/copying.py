"""Makes each target hold what its source holds. It only reads the sources, so it can be cut short and run again."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any, TypeAlias

from hotplug.stores.migration.movers import Mover
from hotplug.types.errors import DataLoss
from hotplug.types.migrations import Stage

AT_ONCE = 32
MAX_VERIFICATIONS = 3

Report: TypeAlias = Callable[[Stage, str, int], None]
"""Is told the stage, the store, and how many of its items have been through that stage."""


class Copier:
    """Carries out the moves, which it has by the target's component id in the order of `MOVERS`."""

    def __init__(
        self, movers: Mapping[str, Mover[Any, Any]], report: Report, before_write: Callable[[], Awaitable[None]]
    ) -> None:
        """`before_write` is awaited before each change of a target, and raises if the copy must stop."""
        self._before_write = before_write
        self._movers = movers
        self._report = report

    async def run(self, may_overwrite: Callable[[str], Awaitable[bool]]) -> None:
        """No target is changed until all have been checked."""
        for store, mover in self._movers.items():
            await mover.check()
            strays = await self._count("checking", store, mover.keys(mover.target), _is_stray)
            if strays and not await may_overwrite(store):
                raise DataLoss(
                    f"The new {store} holds {strays:,} {mover.unit} that this fleet does not have. "
                    "Point it at an empty place, or pass --overwrite to delete them."
                )
        for store, mover in reversed(list(self._movers.items())):
            await self._count("clearing", store, mover.keys(mover.target), self._delete_stray)
        await self._copy_all("copying")
        for _ in range(MAX_VERIFICATIONS):
            if not (differing := await self._copy_all("verifying")):
                return
        raise DataLoss(
            f"The copy in {', '.join(differing)} still differs from its source. "
            "Either something else writes to one of them, or the new store does not keep to its contract."
        )

    async def _copy_all(self, stage: Stage) -> list[str]:
        """Returns the stores in which anything differed."""
        return [
            store
            for store, mover in self._movers.items()
            if await self._count(stage, store, mover.keys(mover.source), self._copy)
        ]

    async def _count(
        self, stage: Stage, store: str, keys: AsyncIterator[Any], work: Callable[[Any, Any], Awaitable[bool]]
    ) -> int:
        """Does `work` for each key, and returns for how many it said True."""
        mover = self._movers[store]
        seen = 0
        found = 0
        self._report(stage, store, 0)
        async for batch in _batched(keys):
            results = await asyncio.gather(*(work(mover, key) for key in batch), return_exceptions=True)
            for result in results:  # All have ended by now, so none writes on after a failure.
                if isinstance(result, BaseException):
                    raise result
                found += result
            seen += len(batch)
            self._report(stage, store, seen)
        return found

    async def _delete_stray(self, mover: Mover[Any, Any], key: object) -> bool:
        if is_stray := await mover.is_stray(key):
            await self._before_write()
            await mover.delete(key)
        return is_stray

    async def _copy(self, mover: Mover[Any, Any], key: object) -> bool:
        """Returns whether the item differed."""
        wanted = await mover.read(mover.source, key)
        found = await mover.read(mover.target, key)
        if found == wanted:
            return False
        # Two entries may reach the same data. What has changed in it meanwhile must not be deleted.
        if found and await mover.read(mover.source, key) != wanted:
            return True
        await self._before_write()
        if found:
            await mover.delete(key)
        if wanted:
            await mover.write(key, wanted)
        return True


async def _batched(keys: AsyncIterator[Any]) -> AsyncIterator[list[Any]]:
    """A batch has each key once, though a scan of Redis may repeat one."""
    batch: dict[Any, None] = {}
    async for key in keys:
        batch[key] = None
        if len(batch) == AT_ONCE:
            yield list(batch)
            batch = {}
    if batch:
        yield list(batch)


async def _is_stray(mover: Mover[Any, Any], key: object) -> bool:
    return await mover.is_stray(key)
