"""Runs a revision's transformers beside one attempt, so that each `view.*` event is logged exactly once.

A transformer's output is a function of the log. A successor feeds the log to a fresh one, passes over as many outputs
as the log holds already, and emits the rest.
"""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from typing import TypeAlias

from hotplug.events.inbox import MAX_WAIT_SECONDS, Delivery, Inbox, failure_of
from hotplug.events.redaction import detached
from hotplug.extensions.facade import Extensions
from hotplug.extensions.protocols import Transformer
from hotplug.types.base import Json, decode, encode
from hotplug.types.errors import HotplugError
from hotplug.types.events import ENDINGS, Event
from hotplug.types.ids import check_name

Emit: TypeAlias = Callable[..., None]
"""`emit(kind, payload, level="info", component=None)` adds an event to the run's log."""
Failed: TypeAlias = Callable[[str, Event, HotplugError], None]

_DELIVERY = Delivery(when_full="block")


def fresh_copy(transformer: Transformer, pinned: Extensions) -> Transformer:
    """The instance for one run: what its own `for_run` gives, or else a deep copy."""
    fresh: Transformer = transformer.for_run(pinned) if hasattr(transformer, "for_run") else deepcopy(transformer)
    return fresh


class _Running:
    """One transformer, for one attempt."""

    def __init__(self, name: str, registered: Transformer, pinned: Extensions, emit: Emit, failed: Failed) -> None:
        self.component = f"transformer:{name}"
        self.filter = registered.input_filter
        self.logged = 0
        """How many of its outputs earlier attempts have logged."""
        self.replayed: list[dict[str, Json]] = []
        self._registered = registered
        self._pinned = pinned
        self._emit = emit
        self._failed = failed
        self._instance: Transformer | None = None
        # A transformer that says that it neither waits nor changes events needs no queue, timeout or copy.
        self.inbox = None if getattr(registered, "inline", False) else Inbox(self.component, self._derive, _DELIVERY)

    async def take(self, event: Event) -> None:
        if self.inbox:
            await self.inbox.put(event, lambda _, *failure: self._failed(self.component, *failure))
            return
        try:
            await self._derive(event)
        except Exception as error:
            self._failed(self.component, event, failure_of(self.component, event, error))

    async def replay(self, event: Event) -> None:
        with suppress(Exception):  # The attempt that logged the event has reported that.
            async with asyncio.timeout(MAX_WAIT_SECONDS):
                self.replayed += await self._outputs(detached(event))

    async def _derive(self, event: Event) -> None:
        self.log(await self._outputs(event))

    async def _outputs(self, event: Event) -> list[dict[str, Json]]:
        if self._instance is None:
            check_name(self._registered.id)
            self._instance = fresh_copy(self._registered, self._pinned)
        outputs = await self._instance.transform(event)
        return _payloads(outputs) if outputs else []

    def log(self, payloads: Sequence[dict[str, Json]]) -> None:
        for payload in payloads:
            self._emit(f"view.{self._registered.id}", payload, "info", self.component)


class Views:
    """Feeds one attempt's events to the transformers, and emits what they derive."""

    def __init__(self, pinned: Extensions, emit: Emit, failed: Failed) -> None:
        self._running = [_Running(name, each, pinned, emit, failed) for name, each in pinned.transformers.items()]
        self._by_kind: dict[str, list[_Running]] = {}

    async def replay(self, event: Event) -> None:
        """Takes an event that an earlier attempt logged."""
        if event.kind.startswith("view."):
            for each in self._running:
                if each.component == event.component:
                    each.logged += 1
        for each in self._interested_in(event):
            await each.replay(event)

    async def deliver(self, events: Sequence[Event]) -> None:
        for each in self._running:
            each.log(each.replayed[each.logged :])
            each.replayed = []
        for event in events:
            for each in self._interested_in(event):
                await each.take(event)

    def _interested_in(self, event: Event) -> list[_Running]:
        """Nothing may follow an ending, and what is derived is not derived from again."""
        if (kind := event.kind) not in self._by_kind:
            source = kind not in ENDINGS and not kind.startswith(("view.", "listener."))
            self._by_kind[kind] = [each for each in self._running if source and each.filter.admits(kind)]
        return [each for each in self._by_kind[kind] if each.filter.matches(event)]

    async def wait_until_idle(self) -> None:
        for each in self._running:
            if each.inbox:
                await each.inbox.caught_up()

    def close(self) -> None:
        for each in self._running:
            if each.inbox:
                each.inbox.stop()


def _payloads(outputs: Sequence[Mapping[str, Json]]) -> list[dict[str, Json]]:
    """As JSON, and apart from the transformer's own state."""
    if isinstance(outputs, Mapping) or not all(isinstance(each, Mapping) for each in outputs):
        raise TypeError("transform must return a list of payloads, each a mapping.")
    payloads: list[dict[str, Json]] = decode(encode([dict(each) for each in outputs]))
    return payloads
