"""Where a retry's turn goes in its thread."""

from hotplug.engine.threads.history import read_summary
from hotplug.stores.selection import Stores
from hotplug.types.runs import OldTurn, RunRecord


def old_turn(old: RunRecord) -> OldTurn | None:
    """The turn that a retry of `old` may replace. A retry that never started has left none of its own."""
    if old.thread_id is None:
        return None
    if old.origin and old.origin.replaces_turn is None:
        return old.origin.turn
    return OldTurn(run_id=old.run_id, began=old.created, lease=old.thread_lease)


async def with_turn_placed(stores: Stores, record: RunRecord) -> RunRecord:
    """Decides whether a retry takes the old turn's place. Call it only while the run has its thread to itself."""
    origin = record.origin
    if origin is None or origin.turn is None or origin.replaces_turn is not None:
        return record
    summary = await read_summary(stores, record)
    turns = await stores.session.turns(record.thread_key or "", summary.turns)
    is_last = bool(turns) and (turns[-1].run_id, turns[-1].began) == (origin.turn.run_id, origin.turn.began)
    return record.replace(origin=origin.replace(replaces_turn=is_last))
