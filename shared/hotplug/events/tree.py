"""A run's tree, with its child runs, nodes, model calls and tool calls, rebuilt from event envelopes alone."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Literal, TypeAlias

from pydantic import BaseModel, ConfigDict

from hotplug.events.redaction import mapping_in
from hotplug.types.base import Json
from hotplug.types.events import Event
from hotplug.types.ids import name_of

SpanKind: TypeAlias = Literal["run", "node", "model", "tool"]
SpanStatus: TypeAlias = Literal["running", "interrupted", "waiting", "completed", "skipped", "failed", "cancelled"]

_PREFIXES: dict[str, SpanKind] = {
    "run.": "run",
    "agent.": "run",
    "graph.": "run",
    "graph.node_": "node",
    "model.": "model",
    "tool.": "tool",
}
_SUFFIXES: dict[str, SpanStatus] = {"started": "running", "completed": "completed", "failed": "failed"}
_CHANGES: dict[str, tuple[SpanKind, SpanStatus]] = {
    **{start + end: (kind, status) for start, kind in _PREFIXES.items() for end, status in _SUFFIXES.items()},
    "run.resumed": ("run", "running"),
    "run.interrupted": ("run", "interrupted"),
    "run.waiting": ("run", "waiting"),
    "run.cancelled": ("run", "cancelled"),
}


class Span(BaseModel):
    """A run, a node, a model call or a tool call."""

    model_config = ConfigDict(defer_build=True)

    id: str
    parent_id: str | None
    kind: SpanKind
    name: str
    component: str | None
    run_id: str
    tags: tuple[str, ...]
    status: SpanStatus = "running"
    started: datetime
    ended: datetime | None = None
    usage: dict[str, Json] | None = None
    """Of a model call; or of a run, children included."""
    error: dict[str, Json] | None = None
    children: list["Span"] = []

    @property
    def label(self) -> str:
        """Such as `child run: draft_agent` or `node: search`."""
        if self.kind != "run":
            return f"{self.kind}: {self.name}"
        return f"child run: {self.name}" if self.parent_id else f"root run: {self.name}"

    def walk(self) -> Iterator["Span"]:
        """This span and all below it, parents first."""
        yield self
        for child in self.children:
            yield from child.walk()

    def outline(self) -> str:
        """The labels, one a line, indented by depth."""
        below = (f"  {line}" for child in self.children for line in child.outline().splitlines())
        return "\n".join([self.label, *below])


class RunTree:
    """Grows as the events of one run tree are added, in order."""

    def __init__(self) -> None:
        self.root: Span | None = None
        self._spans: dict[str | None, Span] = {}
        self._runs: dict[str | None, Span] = {}

    def add(self, event: Event) -> Span | None:
        """The span that the event opened or changed, if any."""
        if event.kind not in _CHANGES:
            return None
        kind, status = _CHANGES[event.kind]
        span = self._runs.get(event.run.run_id) if kind == "run" else self._spans.get(event.run.span_id)
        span = self._spans[event.run.span_id] = span or self._open(event, kind)
        span.usage = mapping_in(event, "usage") or span.usage
        span.error = mapping_in(event, "error") or None
        if span.error and span.error.get("code") == "cancelled":
            status = "cancelled"
        _set(span, "skipped" if event.payload.get("skipped") else status, event.time)
        if kind == "run" and event.kind.startswith("run."):
            _pass_down(span, event.time)
        return span

    def _open(self, event: Event, kind: SpanKind) -> Span:
        ref = event.run
        parent = self._spans.get(ref.parent_span_id) if ref.parent_span_id else None
        parent = parent or self._runs.get(ref.run_id) or self._runs.get(ref.parent_run_id) or self.root
        named = event.payload.get({"node": "node", "tool": "name"}.get(kind, ""))
        span = Span(
            id=ref.span_id or event.id,
            parent_id=parent.id if parent else None,
            kind=kind,
            name=str(named or name_of(event.component or "")),
            component=event.component,
            run_id=ref.run_id,
            tags=event.tags,
            started=event.time,
        )
        if kind == "run":
            self._runs[ref.run_id] = span
        if parent:
            parent.children.append(span)
        else:
            self.root = span
        return span


def build_tree(events: Iterable[Event]) -> Span | None:
    """The root of the tree that a run's events describe; None if they describe no run."""
    tree = RunTree()
    for event in events:
        tree.add(event)
    return tree.root


def _set(span: Span, status: SpanStatus, time: datetime) -> None:
    span.status = status
    span.ended = None if status in ("running", "interrupted", "waiting") else time


def _pass_down(root: Span, time: datetime) -> None:
    """What is still open pauses and resumes with the root, and is cancelled by its end."""
    for span in root.walk():
        if span.ended is None:
            _set(span, "cancelled" if root.ended else root.status, time)
