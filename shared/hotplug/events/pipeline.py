"""An event's way through one process: redaction before it is stored; listeners, transformers and telemetry after."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext

from hotplug.events.listeners import FAILED, ListenerDispatcher, mailboxes
from hotplug.events.observers import CURRENT_RUN, OBSERVERS
from hotplug.events.redaction import without_sensitive
from hotplug.events.redactors import redacted, redactors, without_secrets
from hotplug.events.sensitive import SensitiveValues
from hotplug.events.system import report_failure
from hotplug.events.views import Emit, Views
from hotplug.extensions.facade import Extensions
from hotplug.types.base import Json
from hotplug.types.errors import ErrorInfo
from hotplug.types.events import DELTAS, ENDINGS, Event, RunRef
from hotplug.types.runs import BACKTEST_TICKET, RunRecord

_NOTHING = nullcontext()


def wants_debug(extensions: Extensions) -> bool:
    """Whether any listener, transformer or publisher of a pinned snapshot asks for debug events."""

    def asked() -> bool:
        filters = [each.delivery.filter for each in mailboxes(extensions)]
        filters += [each.input_filter for _, each in extensions.transformers.items()]
        return extensions.debug or any(wanted.level == "debug" for wanted in filters)

    return extensions.derived(wants_debug, asked)


class Pipeline:
    """The first half of the way, for one attempt: redacts each event as it is emitted, and shows it to telemetry."""

    def __init__(self, pinned: Extensions, record: RunRecord) -> None:
        observers = () if record.ticket == BACKTEST_TICKET else OBSERVERS
        self.observers = [observe(record, pinned) for observe in observers]
        self.sensitive = SensitiveValues()
        self.ended = False
        """Whether the attempt's last event has been emitted."""
        self._redactors = redactors(pinned)
        self.redacts_deltas = bool(self._redactors)
        """Whether deltas need `redact`. Their secrets and sensitive values are masked as they are made."""
        CURRENT_RUN.set(record)

    def redact(self, event: Event) -> Event:
        """The event to store and publish. A payload that had to change says so, with `redacted: true`."""
        if not self.sensitive.is_empty:
            event = without_sensitive(without_secrets(event), self.sensitive)
        event = redacted(event, self._redactors)
        if event.kind not in DELTAS:
            self.ended = self.ended or event.kind in ENDINGS
            for observer in self.observers:
                observer.emitted(event)
        return event

    def inside(self, span: RunRef) -> AbstractContextManager[object]:
        """For a tool's own code, whose spans then join the run's trace."""
        if not self.observers:
            return _NOTHING
        stack = ExitStack()
        for observer in self.observers:
            stack.enter_context(observer.inside(span))
        return stack

    def close(self) -> None:
        self.ended = True
        CURRENT_RUN.set(None)
        for observer in self.observers:
            observer.close()


def _has_readers(pinned: Extensions) -> bool:
    return bool(mailboxes(pinned) or pinned.transformers)


class Readers:
    """The second half, for one attempt: hands each published event to telemetry, transformers and listeners."""

    def __init__(
        self,
        pinned: Extensions,
        pipeline: Pipeline,
        emit: Emit,
        abort: Callable[[ErrorInfo], None],
        publish: Callable[[Sequence[Event], Sequence[bytes]], Awaitable[None]],
    ) -> None:
        """`abort` ends the run with an error. `publish` takes what comes too late for its log to live readers."""
        self.can_affect_run = _has_readers(pinned)
        """Whether any may add events or fail the run, so that its ending must wait for `caught_up`."""
        self._pinned = pinned
        self._pipeline = pipeline
        self._emit = emit
        self._abort = abort
        self._publish = publish
        self._dispatcher: ListenerDispatcher | None = None
        self._views: Views | None = None
        if self.can_affect_run:
            self._dispatcher = ListenerDispatcher(pinned, self._report)
            if pinned.transformers:
                self._views = Views(pinned, emit, self._dispatcher.failed)

    async def restore(self, past: AsyncIterator[Event]) -> None:
        """Catches up with what earlier attempts logged. `past` costs nothing unless it is read."""
        observers = [each for each in self._pipeline.observers if each.needs_past]
        if self._views or observers:
            async for event in past:
                for observer in observers:
                    observer.replay(event)
                if self._views:
                    await self._views.replay(event)

    async def deliver(self, events: Sequence[Event]) -> None:
        """Takes events in order, as they are published."""
        for observer in self._pipeline.observers:
            for event in events:
                observer.delivered(event)
        if self._views:
            await self._views.deliver(events)
        if self._dispatcher:
            await self._dispatcher.deliver(events)

    def _report(self, component: str, payload: dict[str, Json]) -> None:
        """Nothing may follow a run's ending, so a failure after it is an event outside any run."""
        if self._pipeline.ended:
            report_failure(self._pinned, component, payload, self._publish)
            return
        self._emit(FAILED, payload, "error", component)
        if self._dispatcher and self._dispatcher.fatal.done():
            self._abort(self._dispatcher.fatal.result().info)

    async def caught_up(self) -> None:
        """Waits for transformers and required listeners to handle all that was delivered."""
        if self._views:
            await self._views.wait_until_idle()
        if self._dispatcher:
            await self._dispatcher.wait_for_required()

    async def aclose(self) -> None:
        """Called after the attempt's last `deliver`."""
        if self._views:
            self._views.close()
        if self._dispatcher:
            await self._dispatcher.aclose()
        del self._emit, self._abort  # A listener's queue may outlive the run, and must not keep its steps in memory.
