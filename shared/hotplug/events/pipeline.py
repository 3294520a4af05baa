"""An event's way through one process: redaction before it is stored, and listeners after."""

import inspect
import logging
from collections.abc import AsyncIterator, Callable, Sequence

from hotplug.data.events import DELTAS, Event, EventFilter
from hotplug.events.redaction import masked
from hotplug.extensions.facade import Extensions

log = logging.getLogger(__name__)

Emit = Callable[..., None]
"""`emit(kind, payload, level="info", component=None)` adds an event to the run's log."""


def _readers(extensions: Extensions) -> list[tuple[EventFilter, Callable[[Event], object]]]:
    listeners = [(getattr(each, "filter", EventFilter()), each) for _, each in extensions.listeners.items()]
    publishers = extensions.event_publishers.items() if extensions.queue else []
    return [*listeners, *((each.filter, lambda event, to=each: to.publish([event])) for _, each in publishers)]


def wants_debug(extensions: Extensions) -> bool:
    """Whether any listener or publisher of a pinned snapshot asks for debug events."""
    return extensions.derived(
        wants_debug, lambda: extensions.debug or any(wanted.level == "debug" for wanted, _ in _readers(extensions))
    )


class Pipeline:
    """Serves one attempt of one run, or the events outside any run. `extensions` is a pinned snapshot."""

    def __init__(self, extensions: Extensions, emit: Emit) -> None:
        self._readers = extensions.derived(_readers, lambda: _readers(extensions))
        self.decisive = False
        """Whether `settle` may add events or fail the run, and so must come before its ending."""

    async def restore(self, past: AsyncIterator[Event]) -> None:
        """Catches up with what earlier attempts logged. `past` costs nothing unless it is read."""

    def redact(self, event: Event) -> Event:
        """The event to store and publish. A payload that had to change says so, with `redacted: true`."""
        if event.kind in DELTAS or (clean := masked(event.payload)) is event.payload:
            return event
        return event.model_copy(update={"payload": {**clean, "redacted": True}})

    async def deliver(self, events: Sequence[Event]) -> None:
        """Takes events in order, as they are published."""
        for wanted, reader in self._readers:
            for event in filter(wanted.matches, events):
                try:
                    if inspect.isawaitable(result := reader(event)):
                        await result
                except Exception:
                    log.exception("A listener failed")

    async def settle(self) -> None:
        """Waits until all that was delivered has been handled. Raises if that must fail the run."""

    async def aclose(self) -> None:
        """Called after the attempt's last `deliver`."""
