"""A hosted agent's conversation. Each turn keeps only what it added, so a thread's size follows its length."""

from hotplug.engine.agent.withholding import turn_key
from hotplug.engine.scope import Scope
from hotplug.engine.threads.history import each_turn
from hotplug.types.base import Json
from hotplug.types.errors import ReplayDiverged

TURNS_AT_ONCE = 256


async def kept_on_turns(scope: Scope, name: str) -> list[Json]:
    """What the thread's earlier turns kept under `name`, the oldest first. A replay gets the same."""
    kept = await scope.use_store(_read(scope, name))

    async def note_which() -> list[str]:
        return list(kept)

    seen = await scope.step(note_which)
    if not kept.keys() >= set(seen):
        raise ReplayDiverged("A turn that this run had read has been deleted since. Invoke it again.")
    return [kept[key] for key in seen]


async def _read(scope: Scope, name: str) -> dict[str, Json]:
    session = scope.tree.stores.session
    thread = scope.tree.record.thread_key or ""
    kept: dict[str, Json] = {}
    async for turn in each_turn(session, thread, at_once=TURNS_AT_ONCE):
        if turn.state and name in turn.state:
            kept[turn_key(turn.run_id, turn.began)] = turn.state[name]
    return kept
