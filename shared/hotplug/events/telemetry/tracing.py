"""One span for each run, agent, graph, node, model call and tool call.

A span takes its id from its events. So whoever takes a run over can open again, from the log, the spans that died with
the last owner, and the trace comes out whole.
"""

from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from datetime import datetime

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
_WANTED: ContextVar[tuple[int, int] | None] = ContextVar("hotplug_span_ids", default=None)


class EventIds(RandomIdGenerator):
    """Gives a run's spans the ids of their events, and any other span a random one."""

    def generate_trace_id(self) -> int:
        return wanted[0] if (wanted := _WANTED.get()) else super().generate_trace_id()

    def generate_span_id(self) -> int:
        return wanted[1] if (wanted := _WANTED.get()) else super().generate_span_id()


class Tracing(Observer):
    """A span starts as its event is emitted, so that a tool can work inside it, and ends once its end is stored."""

    needs_past = True

    def __init__(self, tracer: Tracer, record: RunRecord, pinned: Extensions, *, content: bool) -> None:
        self._tracer, self._record, self._pinned, self._content = tracer, record, pinned, content
        self._trace_id = int(trace_id(record), 16)
        self._open: dict[str | None, Span] = {}
        self._inherited: dict[str | None, Event] = {}
        self._root: Span | None = None
        self._can_be_reopened = True

    def replay(self, event: Event) -> None:
        if (phase := PHASES.get(event.kind)) and phase.ends:
            self._inherited.pop(event.run.span_id, None)
        elif phase and (phase.operation == "chat" or event.run.span_id not in self._inherited):
            self._inherited[event.run.span_id] = event

    def emitted(self, event: Event) -> None:
        if self._inherited:
            self._reopen(event)
        if (phase := PHASES.get(event.kind)) and event.run.span_id not in self._open:
            self._start(phase.operation, event)
        if event.kind == "run.resumed" and self._root:
            named = {"hotplug.attempt": str(event.attempt), "hotplug.replica": str(self._record.replica)}
            self._root.add_event(event.kind, named, nanoseconds(event.time))

    def _reopen(self, now: Event) -> None:
        """A model call does not outlive its attempt. All else goes on."""
        inherited, self._inherited = self._inherited, {}
        for span_id, event in inherited.items():
            self._start(operation := PHASES[event.kind].operation, event)
            if operation == "chat":
                _end(self._open.pop(span_id), now.time, "cut_short")

    def _start(self, operation: str, event: Event) -> None:
        target, labels = conventions.labels(operation, event, self._pinned)
        attributes = labels | conventions.identifiers(operation, event)
        if self._content:
            attributes |= conventions.content(event)
        span_id, time = int(event.run.span_id or "1", 16), event.time
        if operation == "run":
            parent, time = self._caller(), min(time, self._record.enqueued or time)
        else:
            parent = trace.set_span_in_context(self._open.get(event.run.parent_span_id) or self._root or INVALID_SPAN)
        if operation == "chat":
            span_id ^= event.attempt - 1  # A later attempt makes the same call anew.
        span = self._open[event.run.span_id] = self._span(f"{operation} {target}", operation, span_id, parent, time)
        span.set_attributes(attributes)
        if operation == "run":
            self._root = span
            if self._record.enqueued and event.attempt == self._record.attempt:
                wait = self._span(f"queue {target}", "queue", span_id ^ 1, trace.set_span_in_context(span), time)
                _end(wait, event.time, None)

    def _caller(self) -> Context | None:
        """In process there is no header, and the caller's own span is the current one."""
        header = self._record.traceparent
        return TraceContextTextMapPropagator().extract({"traceparent": header}) if header else None

    def _span(self, name: str, operation: str, span_id: int, parent: Context | None, time: datetime) -> Span:
        token = _WANTED.set((self._trace_id, span_id))
        span = self._tracer.start_span(
            name, parent, _KINDS.get(operation, SpanKind.INTERNAL), start_time=nanoseconds(time)
        )
        _WANTED.reset(token)
        self._can_be_reopened = span.get_span_context().span_id == span_id
        return span

    def delivered(self, event: Event) -> None:
        if not (phase := PHASES.get(event.kind)) or not phase.ends:
            return
        if span := self._open.pop(event.run.span_id, None):
            if results := conventions.results(event):
                span.set_attributes(results)
            if self._content:
                span.set_attributes(conventions.content(event))
            if phase.operation == "run":
                span.set_attributes({"hotplug.attempt": event.attempt, "hotplug.replica": str(self._record.replica)})
                while self._open:
                    _end(self._open.popitem()[1], event.time, "cancelled")
            message = conventions.error_of(event, "message") if self._content else None
            _end(span, event.time, conventions.error_of(event, "code"), message)

    def inside(self, span: RunRef) -> AbstractContextManager[object]:
        if (found := self._open.get(span.span_id)) is None:
            return nullcontext()
        return trace.use_span(found, record_exception=False, set_status_on_exception=False)

    def close(self) -> None:
        """What is still open is the next attempt's to end, unless the tracer chooses its own ids."""
        while self._open and not self._can_be_reopened:
            self._open.popitem()[1].end()


def _end(span: Span, time: datetime, error: str | None, message: str | None = None) -> None:
    if error:
        span.set_attribute("error.type", error)
        span.set_status(StatusCode.ERROR, message or error)
    span.end(nanoseconds(time))
