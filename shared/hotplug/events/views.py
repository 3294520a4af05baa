"""Runs a revision's transformers beside one attempt, so that each `view.*` event is logged exactly once.

A transformer's output is a function of the log. A successor feeds the log to a fresh one, passes over as many outputs
as the log holds already, and emits the rest.
"""

import asyncio
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import TypeAlias

from hotplug.data.base import Json, decode, encode
from hotplug.data.errors import HotplugError, ListenerFailure, describe
from hotplug.data.events import ENDINGS, Event
from hotplug.data.ids import check_name
from hotplug.events.inbox import PATIENCE, Delivery, Inbox
from hotplug.events.redaction import detached
from hotplug.extensions.facade import Extensions
from hotplug.extensions.protocols import Transformer

Emit: TypeAlias = Callable[..., None]
"""`emit(kind, payload, level="info", component=None)` adds an event to the run's log."""

_DELIVERY = Delivery(when_full="block", timeout=None)


def fresh_copy(transformer: Transformer, pinned: Extensions) -> Transformer:
    """The instance for one run: what its own `for_run` gives, or else a deep copy."""
    fresh: Transformer = transformer.for_run(pinned) if hasattr(transformer, "for_run") else deepcopy(transformer)
    return fresh


@dataclass(slots=True)
class _Running:
    component: str
    registered: Transformer
    instance: Transformer | None = None


class Views:
    def __init__(self, pinned: Extensions, emit: Emit, failed: Callable[[str, Event, HotplugError], None]) -> None:
        self._pinned = pinned
        self._emit = emit
        self._failed = failed
        self._running = [_Running(f"transformer:{name}", each) for name, each in pinned.transformers.items()]
        self._inbox = Inbox("transformers", self._transform, _DELIVERY)
        self._logged: Counter[str | None] = Counter()
        self._replayed: dict[str, list[dict[str, Json]]] = {}

    async def replay(self, event: Event) -> None:
        """Takes an event that an earlier attempt logged."""
        if event.kind.startswith("view."):
            self._logged[event.component] += 1
        for each in self._takers(event):
            self._replayed.setdefault(each.component, []).extend(await self._outputs(each, event, quietly=True))

    async def deliver(self, events: Sequence[Event]) -> None:
        for each in self._running if self._replayed else ():
            self._log(each, self._replayed.pop(each.component, [])[self._logged[each.component] :])
        for event in filter(self._takers, events):
            await self._inbox.put(event, lambda inbox, *failure: self._failed(inbox.component, *failure))

    def _takers(self, event: Event) -> list[_Running]:
        """Nothing may follow an ending, and what is derived is not derived from again."""
        if event.kind in ENDINGS or event.kind.startswith(("view.", "listener.")):
            return []
        return [each for each in self._running if each.registered.input_filter.matches(event)]

    async def _transform(self, event: Event) -> None:
        takers = self._takers(event)
        for each in takers:
            self._log(each, await self._outputs(each, event if each is takers[-1] else detached(event)))

    async def _outputs(self, each: _Running, event: Event, *, quietly: bool = False) -> list[dict[str, Json]]:
        try:
            if each.instance is None:
                check_name(each.registered.id)
                each.instance = fresh_copy(each.registered, self._pinned)
            async with asyncio.timeout(PATIENCE):
                outputs = await each.instance.transform(detached(event) if quietly else event)
            return _payloads(outputs) if outputs else []
        except (Exception, SystemExit) as error:
            failure = ListenerFailure(f"{each.component} failed on {event.kind}. {describe(error)}")
            failure.__cause__ = error
            if not quietly:
                self._failed(each.component, event, failure)
            return []

    def _log(self, each: _Running, payloads: Sequence[dict[str, Json]]) -> None:
        for payload in payloads:
            self._emit(f"view.{each.registered.id}", payload, "info", each.component)

    async def settle(self) -> None:
        await self._inbox.caught_up()

    def close(self) -> None:
        self._inbox.stop()


def _payloads(outputs: Sequence[Mapping[str, Json]]) -> list[dict[str, Json]]:
    """As JSON, and apart from the transformer's own state."""
    if isinstance(outputs, Mapping) or not all(isinstance(each, Mapping) for each in outputs):
        raise TypeError("transform must return a list of payloads, each a mapping.")
    payloads: list[dict[str, Json]] = decode(encode([dict(each) for each in outputs]))
    return payloads
