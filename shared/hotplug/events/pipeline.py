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
from hotplug.types.runs import RunRecord

__all__ = ["Emit", "Pipeline", "wants_debug"]

_NOTHING = nullcontext()


def wants_debug(extensions: Extensions) -> bool:
    """Whether any listener, transformer or publisher of a pinned snapshot asks for debug events."""

    def asked() -> bool:
        filters = [each.delivery.filter for each in mailboxes(extensions)]
        filters += [each.input_filter for _, each in extensions.transformers.items()]
        return extensions.debug or any(wanted.level == "debug" for wanted in filters)

    return extensions.derived(wants_debug, asked)


class Pipeline:
    """Serves one attempt of one run. It builds only the parts that its revision has a use for."""

    def __init__(
        self,
        pinned: Extensions,
        emit: Emit,
        record: RunRecord,
        abort: Callable[[ErrorInfo], None],
        publish: Callable[[Sequence[Event], Sequence[bytes]], Awaitable[None]],
    ) -> None:
        """`abort` ends the run with an error. `publish` takes what comes too late for its log to live readers."""
        self.decisive = bool(mailboxes(pinned) or pinned.transformers)
        """Whether `settle` may add events or fail the run, and so must come before its ending."""
        self.sensitive = SensitiveValues()
        self._pinned, self._emit, self._abort, self._publish = pinned, emit, abort, publish
        self._ended = False
        self._redactors = redactors(pinned)
        self._observers = [observe(record, pinned) for observe in OBSERVERS]
        self._plain = not (self.decisive or self._redactors or self._observers)
        self._dispatcher = dispatcher = ListenerDispatcher(pinned, self._report) if self.decisive else None
        self._views = Views(pinned, emit, dispatcher.failed) if dispatcher and pinned.transformers else None
        CURRENT_RUN.set(record)

    async def restore(self, past: AsyncIterator[Event]) -> None:
        """Catches up with what earlier attempts logged. `past` costs nothing unless it is read."""
        observers = [each for each in self._observers if each.needs_past]
        if self._views or observers:
            async for event in past:
                for observer in observers:
                    observer.replay(event)
                if self._views:
                    await self._views.replay(event)

    def redact(self, event: Event) -> Event:
        """The event to store and publish. A payload that had to change says so, with `redacted: true`."""
        if self.sensitive:
            event = without_sensitive(without_secrets(event), self.sensitive)
        if self._plain:
            return event if event.kind in DELTAS else without_secrets(event)
        event = redacted(event, self._redactors)
        if event.kind not in DELTAS:
            self._ended = self._ended or event.kind in ENDINGS
            for observer in self._observers:
                observer.emitted(event)
        return event

    def inside(self, span: RunRef) -> AbstractContextManager[object]:
        """For a tool's own code, whose spans then join the run's trace."""
        if not self._observers:
            return _NOTHING
        stack = ExitStack()
        for observer in self._observers:
            stack.enter_context(observer.inside(span))
        return stack

    async def deliver(self, events: Sequence[Event]) -> None:
        """Takes events in order, as they are published."""
        if self._plain:
            return
        for observer in self._observers:
            for event in events:
                observer.delivered(event)
        if self._views:
            await self._views.deliver(events)
        if self._dispatcher:
            await self._dispatcher.deliver(events)

    def _report(self, component: str, payload: dict[str, Json]) -> None:
        """Nothing may follow a run's ending, so a failure after it is an event outside any run."""
        if self._ended:
            report_failure(self._pinned, component, payload, self._publish)
            return
        self._emit(FAILED, payload, "error", component)
        if self._dispatcher and self._dispatcher.fatal.done():
            self._abort(self._dispatcher.fatal.result().info)

    async def settle(self) -> None:
        """Waits for transformers and required listeners to handle all that was delivered."""
        if self._views:
            await self._views.settle()
        if self._dispatcher:
            await self._dispatcher.settle()

    async def aclose(self) -> None:
        """Called after the attempt's last `deliver`."""
        self._ended = True
        CURRENT_RUN.set(None)
        for observer in self._observers:
            observer.close()
        if self._views:
            self._views.close()
        if self._dispatcher:
            await self._dispatcher.aclose()
        del self._emit, self._abort  # They lead back to the attempt, whose steps can now be freed at once.
