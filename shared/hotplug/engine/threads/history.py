"""A thread's history, in a shape that every provider accepts."""

from collections.abc import AsyncIterator, Sequence
from datetime import datetime
from itertools import takewhile

from hotplug.engine.scope import Scope
from hotplug.extensions.stores import SessionStore
from hotplug.stores.selection import Stores
from hotplug.types.base import Record
from hotplug.types.errors import Cancelled
from hotplug.types.messages import Message, Turn
from hotplug.types.runs import RunRecord

PENDING = "Pending: this call waits for a person's answer, a time or a signal, and has not finished."
_PENDING_IN_FIRST_RELEASE = "Pending: this call waits for a person's answer, and has not finished."
UNFINISHED = "Error: the run ended before this call did. It may or may not have taken effect."
SUMMARY_KEY = "hotplug.summary"
"""In the thread's session data."""


class Summary(Record):
    """What the model is shown in place of a thread's first turns."""

    text: str = ""
    turns: int = 0
    """How many it covers."""
    paused: tuple[int, ...] = ()
    """The places of those that were paused. Each is shown again once it has gone on."""
    made_in: datetime | None = None
    """When the turn began that made it. A backtest of that turn or an earlier one does without it."""


NO_SUMMARY = Summary()


def pair_tool_results(messages: Sequence[Message], *, paused: bool = False) -> list[Message]:
    """Each tool call is followed by exactly one result: its own, or one that says why there is none."""
    results: dict[str | None, Message] = {}
    backwards = []
    for message in reversed(messages):  # Where ids are reused, a call's result is the first after it.
        if message.role == "tool":
            results[message.tool_call_id] = message
            continue
        backwards += [results.pop(call.id, _missing(call.id, paused)) for call in reversed(message.tool_calls)]
        backwards.append(message)
    return backwards[::-1]


def _missing(call_id: str, paused: bool) -> Message:
    return Message(role="tool", tool_call_id=call_id, content=PENDING if paused else UNFINISHED, is_error=not paused)


def is_paused(turn: Turn) -> bool:
    if turn.paused is not None:
        return turn.paused
    # The first release stored no such field, only this result for each call that waited.
    return any(message.role == "tool" and message.content == _PENDING_IN_FIRST_RELEASE for message in turn.messages)


def pending_calls(turn: Turn) -> list[str]:
    """The ids of the calls that a paused turn still waits for."""
    if not is_paused(turn):
        return []
    return [message.tool_call_id or "" for message in turn.messages if _is_pending(message)]


def _is_pending(message: Message) -> bool:
    return message.role == "tool" and message.content in (PENDING, _PENDING_IN_FIRST_RELEASE)


def closed(turn: Turn) -> Turn:
    """The turn as a cancel would leave it, if it is paused. That is for a copy, which no run will carry on."""
    if not is_paused(turn):
        return turn
    messages = pair_tool_results([message for message in turn.messages if not _is_pending(message)])
    return turn.replace(messages=messages, paused=False, ending="cancelled", error_code=Cancelled.code)


def adds_turn(scope: Scope) -> bool:
    """Whether the scope's run is a turn of a thread. A child run never is."""
    return scope.run.thread_id is not None and not scope.depth


async def each_turn(store: SessionStore, thread: str, start: int = 0, *, at_once: int) -> AsyncIterator[Turn]:
    """A thread's turns, oldest first, from the place `start` on."""
    while True:
        turns = await store.turns(thread, start, at_once)
        for turn in turns:
            yield turn
        if len(turns) < at_once:
            return
        start += len(turns)


async def earlier_turns(scope: Scope) -> tuple[Summary, dict[int, Turn]]:
    """The thread's summary, and by their places the turns between it and this run's own. A child run sees none."""
    if scope.depth or not scope.tree.has_history:
        return NO_SUMMARY, {}
    return await scope.use_store(_read_history(scope.tree.stores, scope.tree.record))


async def read_summary(stores: Stores, record: RunRecord) -> Summary:
    stored = await stores.session_data.get(record.data_key, SUMMARY_KEY)
    return Summary.model_validate_json(stored) if stored else NO_SUMMARY


async def _read_history(stores: Stores, record: RunRecord) -> tuple[Summary, dict[int, Turn]]:
    thread = record.thread_key or ""
    summary = await read_summary(stores, record)
    found = [
        (place, turn)
        for place in summary.paused
        for turn in await stores.session.turns(thread, place, 1)
        if not is_paused(turn)
    ]
    found += enumerate(await stores.session.turns(thread, summary.turns), summary.turns)
    own = [(record.run_id, record.created)]
    if replaced := record.replaced_turn:
        own.append((replaced.run_id, replaced.began))
    return summary, dict(takewhile(lambda placed: (placed[1].run_id, placed[1].began) not in own, found))
