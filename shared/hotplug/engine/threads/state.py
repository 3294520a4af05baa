"""What the engine keeps for a thread besides its messages, and how that follows a rewind or a fork.

New state belongs on the turns: `keep_on_turn` stores it, and `latest_on_turns` reads it. A rewind then drops it with
its turn and a fork copies it, with no more code. State in the session data needs a line in `reset_after_rewind`.
"""

from collections.abc import Sequence, Set

from hotplug.engine.agent.withholding import CODE_MARKS_KEY, MARKS_PREFIX, turn_of_mark
from hotplug.engine.scope import Scope
from hotplug.engine.threads.history import SUMMARY_KEY, adds_turn, earlier_turns
from hotplug.extensions.stores import ListableDataStore, offers
from hotplug.stores.selection import Stores
from hotplug.types.base import Json, decode, encode
from hotplug.types.messages import Turn
from hotplug.types.runs import thread_data_key
from hotplug.types.steps import Step

TURNS_AT_ONCE = 16


def keep_on_turn(scope: Scope, name: str, value: Json) -> None:
    """Stores a value with this run's turn, in place of any under that name. Does nothing for a run that has no turn."""
    journal = scope.tree.journal
    if not adds_turn(scope):
        return
    if name not in journal.turn_state or journal.turn_state[name] != value:
        journal.add_step(Step("turn_state", "", name, value=value))


async def latest_on_turns(scope: Scope, name: str) -> Json:
    """The value that the latest earlier turn kept under that name, or None. Call it inside a step."""
    summary, turns = await earlier_turns(scope)
    found = _values(name, [turn for place, turn in turns.items() if place >= summary.turns])
    session = scope.tree.stores.session
    thread = scope.tree.record.thread_key or ""
    end = summary.turns
    while end and not found:
        start = max(end - TURNS_AT_ONCE, 0)
        found = _values(name, await scope.use_store(session.turns(thread, start, end - start)))
        end = start
    return found[-1] if found else None


def _values(name: str, turns: Sequence[Turn]) -> list[Json]:
    return [turn.state[name] for turn in turns if turn.state and name in turn.state]


async def reset_after_rewind(stores: Stores, thread: str, kept_turns: Set[str]) -> None:
    """Removes what the session data says of a thread's history. `kept_turns` has the `turn_key` of each that stays."""
    data = stores.session_data
    owner = thread_data_key(thread)
    await data.put(owner, SUMMARY_KEY, None)
    if offers(data, ListableDataStore):  # In any other store the marks stay, and those of dropped turns name nothing.
        for name in await data.names(owner):
            if name.startswith(MARKS_PREFIX) and name != CODE_MARKS_KEY:
                await data.put(owner, name, None)
    await copy_code_marks(stores, thread, thread, kept_turns)


async def copy_code_marks(stores: Stores, source: str, target: str, turns: Set[str]) -> None:
    """An agent in code cannot find out again what its provider rejects, so its marks stay with their turns."""
    if stored := await stores.session_data.get(thread_data_key(source), CODE_MARKS_KEY):
        marks = [mark for mark in decode(stored) if turn_of_mark(mark) in turns]
        await stores.session_data.put(thread_data_key(target), CODE_MARKS_KEY, encode(marks) if marks else None)
