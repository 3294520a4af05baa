"""Where telemetry joins the event path. With no observer installed, nothing here costs anything."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from hashlib import blake2b

from hotplug.extensions.facade import Extensions
from hotplug.types.events import Event, RunRef
from hotplug.types.runs import RunRecord

CURRENT_RUN: ContextVar[RunRecord | None] = ContextVar("hotplug_run", default=None)
"""The root run that this task or thread works for."""

_CALLER: ContextVar[str | None] = ContextVar("hotplug_traceparent", default=None)
_TRACEPARENT = re.compile(r"(?!ff)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}")


@contextmanager
def continuing(traceparent: str | None) -> Iterator[None]:
    """What is invoked within the block joins the trace that a caller's header names, if that is well formed."""
    token = _CALLER.set(traceparent)
    try:
        yield
    finally:
        _CALLER.reset(token)


def trace_headers() -> dict[str, str]:
    """The `traceparent` for a request made here: the current span's, or else that of whoever called."""
    if trace := sys.modules.get("opentelemetry.trace"):  # Unless it is imported already, there can be no span.
        span = trace.get_current_span().get_span_context()
        if span.is_valid:
            return {"traceparent": f"00-{span.trace_id:032x}-{span.span_id:016x}-{span.trace_flags:02x}"}
    given = _CALLER.get() or ((record := CURRENT_RUN.get()) and record.traceparent)
    return {"traceparent": given} if given and _TRACEPARENT.fullmatch(given) else {}


def trace_id(record: RunRecord) -> str:
    """That of the caller's `traceparent`, or else one that every attempt at the run arrives at."""
    if found := _TRACEPARENT.match(record.traceparent or ""):
        return found[1]
    return blake2b(f"{record.run_id} {record.created.timestamp()}".encode(), digest_size=16).hexdigest()


class Observer:
    """Watches one attempt. It is called on the run's own path, with redacted events, and must be quick."""

    needs_past = False

    def replay(self, event: Event) -> None:
        """An event that an earlier attempt logged, if it `needs_past`."""

    def emitted(self, event: Event) -> None:
        """An event other than a delta, as it happens. It may yet be lost with the attempt."""

    def delivered(self, event: Event) -> None:
        """Any event, as it is published."""

    def inside(self, span: RunRef) -> AbstractContextManager[object]:
        """Entered around a tool's own code."""
        return nullcontext()

    def close(self) -> None:
        """The attempt is over, whether or not the run is."""


OBSERVERS: list[Callable[[RunRecord, Extensions], Observer]] = []
"""Each is called at the start of every attempt in this process."""
