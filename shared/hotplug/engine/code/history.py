"""What `ctx.history()` returns. Its step names the thread's turns, since a copy in each would grow quadratically."""

import asyncio
from collections.abc import Iterable
from hashlib import blake2b

from hotplug.engine.agent.withholding import Mark, MarkStore, Suspects, shown, turn_key
from hotplug.engine.scope import Scope
from hotplug.engine.threads.history import earlier_turns, is_paused
from hotplug.types.base import Json, Record, encode
from hotplug.types.errors import ProviderError, ReplayDiverged
from hotplug.types.messages import Message, Turn


class SeenHistory(Record):
    """Enough to give a replay the history that the run first saw."""

    summary: str
    start: int
    count: int
    """The run saw this many turns, from the place `start` on."""
    copies: dict[int, Turn]
    """By place: the paused turns, which change when they go on, and those from before `start`."""
    version: str
    withheld: list[Mark]


async def read_history(scope: Scope) -> list[Message]:
    """The messages of the thread's earlier turns, with a note in place of what a provider has refused."""
    first_read: dict[int, Turn] | None = None

    async def look() -> Json:
        nonlocal first_read
        summary, turns = await earlier_turns(scope)
        first_read = turns
        return SeenHistory(
            summary=summary.text,
            start=summary.turns,
            count=sum(place >= summary.turns for place in turns),
            copies={place: turn for place, turn in turns.items() if place < summary.turns or is_paused(turn)},
            version=_version(turns.values()),
            withheld=await _withheld(scope) if Suspects(turns.values()).exist() else [],
        ).model_dump(mode="json")

    recorded = await scope.step(look)
    if isinstance(recorded, list):  # The first release recorded the messages themselves.
        return [Message.model_validate(message) for message in recorded]
    seen = SeenHistory.model_validate(recorded)
    turns = await _read_again(scope, seen) if first_read is None else first_read

    messages = [Message(role="user", content=f"Earlier, in short: {seen.summary}")] if seen.summary else []
    withheld = frozenset(seen.withheld)
    for turn in turns.values():
        messages += shown(turn_key(turn.run_id, turn.began), turn.messages, withheld)
    return messages


async def _read_again(scope: Scope, seen: SeenHistory) -> dict[int, Turn]:
    stored: list[Turn] = []
    if seen.count:
        thread = scope.tree.record.thread_key or ""
        stored = await scope.use_store(scope.tree.stores.session.turns(thread, seen.start, seen.count))
    by_place = dict(enumerate(stored, seen.start)) | seen.copies
    turns = {place: by_place[place] for place in sorted(by_place)}
    if _version(turns.values()) != seen.version:
        raise ReplayDiverged("The turns that this run read with ctx.history() have changed since. Invoke it again.")
    return turns


def _version(turns: Iterable[Turn]) -> str:
    identities = [(turn_key(turn.run_id, turn.began), len(turn.messages)) for turn in turns]
    return blake2b(encode(identities), digest_size=8).hexdigest()


async def _withheld(scope: Scope) -> list[Mark]:
    """The code may show the history to any model, so every provider's marks count."""
    providers = [f"chat_provider:{name}" for name, _ in scope.tree.extensions.chat_providers.items()]
    marks = await asyncio.gather(*(MarkStore(scope, provider).read() for provider in (None, *providers)))
    return sorted(frozenset().union(*marks))


async def withhold_input(scope: Scope, error: ProviderError) -> None:
    """For a turn that ends with `error`: keeps the input that caused it out of later calls of `ctx.history()`."""
    record = scope.tree.record
    turn = Turn(run_id=record.run_id, began=record.created, messages=scope.tree.journal.messages)
    if marks := Suspects([turn]).evident(error):
        await MarkStore(scope, None).add(marks)
