"""A listener that keeps what it hears, and assertions about that."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import unified_diff
from fnmatch import fnmatchcase
from pathlib import Path

from hotplug.events.tree import Span, build_tree
from hotplug.types.base import Json, encode
from hotplug.types.events import DELTAS, Event, EventFilter
from hotplug.types.ids import NO_RUN

UPDATE = "HOTPLUG_UPDATE_SNAPSHOTS"
SHOWN = 60
"""A failure lists this many events on each side of the last match."""


@dataclass(frozen=True)
class _Wanted:
    """The event that an assertion looks for."""

    kind: str
    component: str | None
    payload: dict[str, Json]

    def matches(self, event: Event) -> bool:
        return (
            fnmatchcase(event.kind, self.kind)
            and fnmatchcase(event.component or "", self.component or "*")
            and all(key in event.payload and event.payload[key] == value for key, value in self.payload.items())
        )

    def __str__(self) -> str:
        fields = (f"{key}={value!r}" for key, value in self.payload.items())
        return " ".join(filter(None, [self.kind, self.component, *fields]))


@dataclass(frozen=True)
class Seen:
    """A place among the recorded events. Each assertion looks only at what came after it."""

    events: Sequence[Event]
    index: int = -1

    @property
    def event(self) -> Event:
        """The one that `saw` matched."""
        return self.events[self.index]

    def saw(self, kind: str, component: str | None = None, **payload: Json) -> "Seen":
        """`kind` and `component` are globs. Each keyword is a field that the payload must have, with that value."""
        __tracebackhide__ = True
        wanted = _Wanted(kind, component, payload)
        index = self._find(wanted)
        if index is None:
            after = f" after {self.event.kind}" if self.index >= 0 else ""
            raise self._failure(f"Did not see {wanted}{after}.", self.index)
        return Seen(self.events, index)

    def never_saw(self, kind: str, component: str | None = None, **payload: Json) -> "Seen":
        __tracebackhide__ = True
        wanted = _Wanted(kind, component, payload)
        index = self._find(wanted)
        if index is not None:
            raise self._failure(f"Saw {wanted}, which should not have happened.", index)
        return self

    def _find(self, wanted: _Wanted) -> int | None:
        return next((at for at in range(self.index + 1, len(self.events)) if wanted.matches(self.events[at])), None)

    def _failure(self, claim: str, marked: int) -> AssertionError:
        """A run of deltas is shown as its first."""
        kinds = [None, *(event.kind for event in self.events)]
        kept = [at for at, kind in enumerate(kinds[1:]) if at == marked or kind not in DELTAS or kind != kinds[at]]
        middle = kept.index(marked) if marked >= 0 else 0
        shown = kept[max(0, middle - SHOWN) : middle + SHOWN]
        lines = [f"{'>' if at == marked else ' '} {_line(self.events[at])[:200]}" for at in shown]
        lines += [f"  … and {len(kept) - len(shown)} more"] if len(shown) < len(kept) else []
        return AssertionError("\n".join([f"{claim} What happened:", *(lines or ["  nothing"])]))


def _line(event: Event) -> str:
    return f"{event.kind} {event.component or '-'} {encode(event.payload).decode()}"


class EventRecorder:
    """Register it as a listener. Then: `recorder.saw("agent.started").saw("tool.started", "tool:search")`."""

    def __init__(self, filter: EventFilter | None = None) -> None:
        self.filter = filter or EventFilter()
        self.events: list[Event] = []

    def __call__(self, event: Event) -> None:
        self.events.append(event)

    def saw(self, kind: str, component: str | None = None, **payload: Json) -> Seen:
        """Asserts that there was such an event. Chain another call to assert what came after it."""
        __tracebackhide__ = True
        return Seen(self.events).saw(kind, component, **payload)

    def never_saw(self, kind: str, component: str | None = None, **payload: Json) -> Seen:
        __tracebackhide__ = True
        return Seen(self.events).never_saw(kind, component, **payload)

    def matching(self, kind: str, component: str | None = None, **payload: Json) -> list[Event]:
        return list(filter(_Wanted(kind, component, payload).matches, self.events))

    def tree(self, run_id: str | None = None) -> Span:
        """The tree of a root run; by default, of the last one heard from."""
        roots = [event.run.root_run_id for event in self.events if event.run.root_run_id != NO_RUN]
        wanted = run_id or next(reversed(roots), None)
        root = build_tree(event for event in self.events if event.run.root_run_id == wanted)
        if root is None:
            raise AssertionError(f"No events of {f'run {run_id}' if run_id else 'any run'} were recorded.")
        return root

    def snapshot(self) -> str:
        """The events of runs, one a line: run id, kind, component and payload."""
        return "".join(f"{event.run.run_id} {_line(event)}\n" for event in self.events if event.run.run_id != NO_RUN)

    def assert_snapshot(self, file: Path | str) -> None:
        """Compares `snapshot()` with a file. With HOTPLUG_UPDATE_SNAPSHOTS=1 it writes the file instead."""
        __tracebackhide__ = True
        path = Path(file)
        actual = self.snapshot()
        if os.environ.get(UPDATE) == "1":
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(actual, encoding="utf-8")
        if not path.exists():
            raise AssertionError(f"There is no snapshot {path}. Run the test with {UPDATE}=1 to write it.")
        if (stored := path.read_text(encoding="utf-8")) != actual:
            changes = unified_diff(stored.splitlines(), actual.splitlines(), str(path), "recorded", lineterm="")
            raise AssertionError("\n".join([f"The events differ. To accept them, run with {UPDATE}=1.", *changes]))
