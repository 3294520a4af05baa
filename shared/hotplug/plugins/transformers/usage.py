"""`type: usage`."""

from contextlib import suppress
from typing import Self

from pydantic import ValidationError

from hotplug.engine.models.pricing import cost_of, load_price_list
from hotplug.extensions.facade import Extensions
from hotplug.extensions.factories import BuildContext
from hotplug.plugins.transformers.base import Payloads, View, ViewSpec
from hotplug.types.errors import ComponentNotFound
from hotplug.types.events import Event, EventFilter
from hotplug.types.messages import NO_USAGE, Usage


class UsageAndCost(View):
    """Adds up a run's tokens and their cost, embeddings included."""

    kinds = ("model.completed", "model.failed", "retrieval.completed")

    def __init__(self, id: str, input_filter: EventFilter) -> None:
        super().__init__(id, input_filter)
        self._extensions: Extensions | None = None
        self._total = NO_USAGE
        self._known_cost = 0.0
        self._calls = 0
        self._unpriced_calls = 0

    def for_run(self, extensions: Extensions) -> Self:
        fresh = super().for_run(extensions)
        fresh._extensions = extensions
        return fresh

    async def transform(self, event: Event) -> Payloads:
        if event.kind != "model.completed" and "usage" not in event.payload:  # The provider reported no tokens.
            return []
        provider_id = event.payload.get("provider") if event.kind == "retrieval.completed" else event.component
        try:
            usage = Usage.model_validate(event.payload.get("usage"))
        except ValidationError:  # A redactor took it.
            usage = NO_USAGE
            cost = None
        else:
            cost = self._cost(event, provider_id, usage)
        self._total += usage
        self._calls += 1
        self._unpriced_calls += cost is None
        self._known_cost = round(self._known_cost + (cost or 0), 12)
        call = {name: event.payload.get(name) for name in ("call_id", "model")} | {"run_id": event.run.run_id}
        return [
            {
                "call": call | {"provider": provider_id, "usage": usage, "cost": cost},
                "calls": self._calls,
                "usage": self._total,
                "cost": None if self._unpriced_calls else self._known_cost,
                "known_cost": self._known_cost,
                "unpriced_calls": self._unpriced_calls,
            }
        ]

    def _cost(self, event: Event, provider_id: str | None, usage: Usage) -> float | None:
        """In US dollars."""
        provider = None
        with suppress(ComponentNotFound):
            provider = self._extensions.get(provider_id) if self._extensions and provider_id else None
        return cost_of(provider, event.payload.get("model"), usage, event.time)


class UsageSpec(ViewSpec):
    """The run's tokens and cost so far, after each model call."""

    view = UsageAndCost

    async def build(self, build_context: BuildContext) -> object:
        await load_price_list()
        return await super().build(build_context)
