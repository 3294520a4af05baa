"""The event envelope, and the one filter that every reader uses."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Literal, NamedTuple, TypeAlias

from hotplug.types.base import Json, StrictModel
from hotplug.types.ids import Position
from hotplug.types.struct import Struct

Level: TypeAlias = Literal["debug", "info", "warning", "error"]
LEVELS: dict[Level, int] = {"debug": 0, "info": 1, "warning": 2, "error": 3}

DELTAS = frozenset({"model.delta", "model.reasoning"})
"""The kinds that are published before they are stored."""
ENDINGS = frozenset({"run.completed", "run.failed", "run.cancelled", "run.interrupted", "run.waiting"})
"""The kinds that close an attempt. After the last two, another attempt may follow."""


class RunRef(Struct, frozen=True):
    """Where in a run tree an event happened. A span is one run, agent, node, model call or tool call."""

    run_id: str
    root_run_id: str
    parent_run_id: str | None = None
    thread_id: str | None = None
    span_id: str | None = None
    parent_span_id: str | None = None


class Event(Struct, frozen=True):
    """Its id is `<root run id>.<attempt>.<seq>`."""

    id: str
    attempt: int
    seq: int
    time: datetime
    kind: str
    level: Level
    component: str | None
    revision: int
    run: RunRef
    tags: tuple[str, ...]
    metadata: dict[str, Json]
    payload: dict[str, Json]

    @property
    def position(self) -> Position:
        return Position(self.attempt, self.seq)


class Batch(NamedTuple):
    """Consecutive events of one attempt, each encoded as a line of JSON."""

    attempt: int
    first_seq: int
    lines: Sequence[bytes]

    @property
    def end(self) -> Position:
        return Position(self.attempt, self.first_seq + len(self.lines) - 1)

    def after(self, position: Position) -> "Batch":
        if position >= self.end:
            return Batch(self.attempt, self.end.seq + 1, ())
        skip = max(0, position.seq + 1 - self.first_seq) if position.attempt == self.attempt else 0
        return Batch(self.attempt, self.first_seq + skip, self.lines[skip:])

    @staticmethod
    def window(batches: "Iterable[Batch]", after: Position, limit: int) -> "list[Batch]":
        """The first `limit` events beyond `after`."""
        found = []
        for batch in batches:
            batch = batch.after(after)
            found.append(batch._replace(lines=batch.lines[:limit]))
            if (limit := limit - len(batch.lines)) <= 0:
                break
        return found


class EventFilter(StrictModel):
    """An event matches when it passes every condition given. Within a list, any one item is enough."""

    kinds: tuple[str, ...] = ()
    """Globs, such as `tool.*`."""
    components: tuple[str, ...] = ()
    """Globs over component ids, such as `tool:*` or `*:search`."""
    run_id: str | None = None
    """A run; a root run includes its children."""
    thread_id: str | None = None
    """A thread."""
    tags: tuple[str, ...] = ()
    """Any of these tags."""
    level: Level = "info"
    """The lowest level. Debug events exist only while some filter asks for them."""

    def matches(self, event: Event) -> bool:
        return (
            LEVELS[event.level] >= LEVELS[self.level]
            and self.admits(event.kind)
            and (not self.components or matches_any(event.component or "", self.components))
            and self.run_id in (None, event.run.run_id, event.run.root_run_id)
            and self.thread_id in (None, event.run.thread_id)
            and (not self.tags or any(tag in event.tags for tag in self.tags))
        )

    def admits(self, kind: str) -> bool:
        return not self.kinds or matches_any(kind, self.kinds)


@lru_cache(maxsize=4096)
def matches_any(text: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(text, pattern) for pattern in patterns)
