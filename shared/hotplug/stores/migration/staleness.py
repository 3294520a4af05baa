"""Finds the stores that a change points at an old copy of their data, which has the same identity as the original."""

import asyncio
import logging
from typing import Any

from hotplug.extensions.protocols import Checkable
from hotplug.registry.builder import ComponentBuilder
from hotplug.stores.migration.movers import Mover
from hotplug.stores.migration.moves import moves_between, open_movers
from hotplug.types.errors import describe
from hotplug.types.revisions import Entries

log = logging.getLogger(__name__)

RECENT_RUNS = 20
SECONDS = 5


async def stale_stores(builder: ComponentBuilder, before: Entries, after: Entries) -> list[str]:
    """Compares what the latest runs have stored. An old store that does not answer proves nothing against the new."""
    if not moves_between(before, after):
        return []
    stale: list[str] = []

    async def compare(store: str, mover: Mover[Any, Any]) -> None:
        try:
            async with asyncio.timeout(SECONDS):
                if await _is_stale(mover):
                    stale.append(store)
        except Exception as error:
            log.info("The new %s could not be compared with the old one. %s", store, describe(error))

    try:
        async with open_movers(builder, before, after) as movers:
            await asyncio.gather(*(compare(store, mover) for store, mover in movers.items()))
    except Exception as error:  # The change may be the one that mends a store which no longer builds.
        log.info("The new stores could not be compared with the old ones. %s", describe(error))
    return sorted(stale)


async def _is_stale(mover: Mover[Any, Any]) -> bool:
    runs = mover.around.before["run_store"]
    for store in (mover.source, runs):
        if isinstance(store, Checkable):
            await store.check()
    if await mover.source.identity() != await mover.target.identity():
        return False  # It is no copy at all, which the registry sees for itself.
    records = await runs.page("all", None, RECENT_RUNS) + await runs.page("status:completed", None, RECENT_RUNS)
    for key in await mover.recent_keys([record for record in records if record.status != "running"]):
        original = await mover.read(mover.source, key)
        # If both entries reach the same data, a run may write between two reads.
        if original != await mover.read(mover.target, key) and original == await mover.read(mover.source, key):
            return True
    return False
