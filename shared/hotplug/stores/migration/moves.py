"""The stores that a change replaces, each with the store that takes its place."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, NamedTuple

from hotplug.extensions.wrappers import unwrapped
from hotplug.registry.builder import ComponentBuilder
from hotplug.registry.validation import store_in_use
from hotplug.stores.large_values import LargeValues, large_values_in
from hotplug.stores.migration.ledger import LedgerMover
from hotplug.stores.migration.movers import MOVERS, Mover, Surroundings
from hotplug.stores.migration.traffic import TrafficMover
from hotplug.types.ids import kind_of
from hotplug.types.revisions import Entries, same


class Move(NamedTuple):
    kind: str
    source: str
    """A component id before the change."""
    target: str
    """A component id after it."""


def moves_between(before: Entries, after: Entries) -> list[Move]:
    """In the order of `MOVERS`."""
    moves = []
    for kind in MOVERS:
        sources = {store: store for store in before if kind_of(store) == kind and store in after}
        in_use = store_in_use(before, kind)
        successor = store_in_use(after, kind)
        if in_use and successor:
            sources[successor] = in_use
        for target, source in sources.items():
            if not same(before[source], after[target]):
                moves.append(Move(kind, source, target))
    return moves


@asynccontextmanager
async def open_movers(
    builder: ComponentBuilder, before: Entries, after: Entries, **options: Any
) -> AsyncIterator[dict[str, Mover[Any, Any]]]:
    """A mover for each move, by its target's id, with the stores open for the block. `options` are `Surroundings`'."""
    async with AsyncExitStack() as closing:

        async def build(entries: Entries, store: str) -> Any:
            started = await builder.acquire(store, entries[store])
            closing.push_async_callback(builder.release, started)
            return values.attached_to(unwrapped(started.instance))

        async def in_use(entries: Entries) -> dict[str, Any]:
            return {kind: await build(entries, store) for kind in MOVERS if (store := store_in_use(entries, kind))}

        # Both sides keep large values in the old artifact store. If that moves too, it is copied after them.
        values = LargeValues()
        if artifacts := store_in_use(before, "artifact_store"):
            values = large_values_in(await build(before, artifacts))
        around = Surroundings(await in_use(before), await in_use(after), **options)
        movers: dict[str, Mover[Any, Any]] = {}
        for move in moves_between(before, after):
            source = await build(before, move.source)
            target = await build(after, move.target)
            movers[move.target] = MOVERS[move.kind](source, target, around)
            if move.kind == "run_store":
                movers[f"{move.target} (usage)"] = LedgerMover(source, target, around)
                movers[f"{move.target} (traffic)"] = TrafficMover(source, target, around)
        yield movers
