"""One span for each run, agent, graph, node, model call and tool call.

A span takes its id from its events. So whoever takes a run over can open again, from the log, the spans that died with
the last owner, and the trace comes out whole.
"""

from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from datetime import datetime
from typing import NamedTuple

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.trace import INVALID_SPAN, Span, SpanKind, StatusCode, Tracer
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from hotplug.events.observers import Observer, trace_id
from hotplug.events.telemetry import conventions
from hotplug.events.telemetry.conventions import PHASES, nanoseconds
from hotplug.extensions.facade import Extensions
from hotplug.types.events import Event, RunRef
from hotplug.types.runs import RunRecord

_KINDS = {"run": SpanKind.CONSUMER, "chat": SpanKind.CLIENT}


class _Ids(NamedTuple):
    trace_id: int
    span_id: int


_WANTED_IDS: ContextVar[_Ids | None] = ContextVar("hotplug_span_ids", default=None)
"""Set while a run's span is started, since the SDK has no argument for its ids."""


class EventIds(RandomIdGenerator):
    """Gives a run's spans the ids of their events, and any other span a random one."""

    def generate_trace_id(self) -> int:
        wanted = _WANTED_IDS.get()
        return wanted.trace_id if wanted else super().generate_trace_id()

    def generate_span_id(self) -> int:
        wanted = _WANTED_IDS.get()
        return wanted.span_id if wanted else super().generate_span_id()


class Tracing(Observer):
    """A span starts as its event is emitted, so that a tool can work inside it, and ends once its end is stored.

    A run whose own span is not sampled gets no others, and so costs almost nothing.
    """

    needs_past = True

    def __init__(self, tracer: Tracer, record: RunRecord, pinned: Extensions, *, content: bool) -> None:
        self._tracer = tracer
        self._record = record
        self._pinned = pinned
        self._content = content
        self._trace_id = int(trace_id(record), 16)
        self._root: Span = INVALID_SPAN
        self._is_sampled = True
        self._open: dict[str | None, Span] = {}
        """By the `span_id` of their events."""
        self._inherited: dict[str | None, Event] = {}
        """The first event of each span that earlier attempts left open."""
        self._can_be_reopened = True
        """False for a tracer that chooses its own ids."""

    # Starting spans

    def replay(self, event: Event) -> None:
        phase = PHASES.get(event.kind)
        if phase is None:
            return
        if phase.ends:
            self._inherited.pop(event.run.span_id, None)
        elif phase.operation == "chat" or event.run.span_id not in self._inherited:
            self._inherited[event.run.span_id] = event

    def emitted(self, event: Event) -> None:
        if self._inherited:
            self._reopen(event.time)
        phase = PHASES.get(event.kind)
        if phase and event.run.span_id not in self._open:
            self._start(phase.operation, event)
        if event.kind == "run.resumed":
            attributes = {"hotplug.attempt": str(event.attempt), "hotplug.replica": str(self._record.replica)}
            self._root.add_event(event.kind, attributes, nanoseconds(event.time))

    def _reopen(self, now: datetime) -> None:
        """A model call does not outlive its attempt. All else goes on."""
        inherited, self._inherited = self._inherited, {}
        for span_id, event in inherited.items():
            operation = PHASES[event.kind].operation
            self._start(operation, event)
            if operation == "chat" and self._is_sampled:
                _end(self._open.pop(span_id), now, "cut_short")

    def _start(self, operation: str, event: Event) -> None:
        if not self._is_sampled:
            return
        target, labels = conventions.labels(operation, event, self._pinned)
        span_id = int(event.run.span_id or "1", 16)
        if operation == "run":
            span = self._start_root(target, span_id, event)
        else:
            if operation == "chat":
                span_id ^= event.attempt - 1  # A later attempt makes the same call anew.
            parent = self._open.get(event.run.parent_span_id, self._root)
            span = self._start_span(operation, target, span_id, trace.set_span_in_context(parent), event.time)
        self._open[event.run.span_id] = span

        attributes = labels | conventions.identifiers(operation, event)
        if self._content:
            attributes |= conventions.content(event)
        span.set_attributes(attributes)

    def _start_root(self, target: str, span_id: int, event: Event) -> Span:
        """The run's own span starts when the run was queued. A span below it shows that wait."""
        enqueued = self._record.enqueued
        began = min(event.time, enqueued or event.time)
        self._root = self._start_span("run", target, span_id, self._caller(), began)
        self._is_sampled = self._root.is_recording()
        if self._is_sampled and enqueued and event.attempt == self._record.attempt:
            wait = self._start_span("queue", target, span_id ^ 1, trace.set_span_in_context(self._root), began)
            _end(wait, event.time, None)
        return self._root

    def _caller(self) -> Context | None:
        """In process there is no header, and the caller's own span is the current one."""
        header = self._record.traceparent
        return TraceContextTextMapPropagator().extract({"traceparent": header}) if header else None

    def _start_span(self, operation: str, target: str, span_id: int, parent: Context | None, time: datetime) -> Span:
        kind = _KINDS.get(operation, SpanKind.INTERNAL)
        token = _WANTED_IDS.set(_Ids(self._trace_id, span_id))
        span = self._tracer.start_span(f"{operation} {target}", parent, kind, start_time=nanoseconds(time))
        _WANTED_IDS.reset(token)
        self._can_be_reopened = span.get_span_context().span_id == span_id
        return span

    def inside(self, span: RunRef) -> AbstractContextManager[object]:
        """In a run that is not sampled, a tool's spans and requests learn of that from the run's own span."""
        found = self._open.get(span.span_id) if self._is_sampled else self._root
        if found is None:
            return nullcontext()
        return trace.use_span(found, record_exception=False, set_status_on_exception=False)

    # Ending them

    def delivered(self, event: Event) -> None:
        phase = PHASES.get(event.kind)
        if phase is None or not phase.ends or event.run.span_id not in self._open:
            return
        span = self._open.pop(event.run.span_id)
        attributes = conventions.results(event)
        message = None
        if self._content:
            attributes |= conventions.content(event)
            message = conventions.error_of(event, "message")
        if phase.operation == "run":
            attributes |= {"hotplug.attempt": event.attempt, "hotplug.replica": str(self._record.replica)}
            for unfinished in self._take_open_spans():
                _end(unfinished, event.time, "cancelled")
        if attributes:
            span.set_attributes(attributes)
        _end(span, event.time, conventions.error_of(event, "code"), message)

    def close(self) -> None:
        """What is still open is the next attempt's to end, if that can open it again."""
        if not self._can_be_reopened:
            for unfinished in self._take_open_spans():
                unfinished.end()

    def _take_open_spans(self) -> list[Span]:
        """The latest first, so that each ends before its parent."""
        spans = list(reversed(self._open.values()))
        self._open.clear()
        return spans


def _end(span: Span, time: datetime, error: str | None, message: str | None = None) -> None:
    if error:
        span.set_attribute("error.type", error)
        span.set_status(StatusCode.ERROR, message or error)
    span.end(nanoseconds(time))
