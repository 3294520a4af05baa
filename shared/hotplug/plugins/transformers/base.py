"""What the built-in transformers share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar, Self

from hotplug.extensions.facade import Extensions
from hotplug.extensions.factories import BuildContext, Factory
from hotplug.types.base import Json
from hotplug.types.errors import InvalidManifest, Problem
from hotplug.types.events import Event, EventFilter

Payloads = list[dict[str, Json]]


class View(ABC):
    """A transformer. A redactor may have taken any field from what it reads, so it relies on envelopes alone."""

    kinds: ClassVar[tuple[str, ...]]
    inline = True
    """It never waits, and never changes an event."""

    def __init__(self, id: str, input_filter: EventFilter) -> None:
        self.id = id
        self.input_filter = input_filter

    def for_run(self, extensions: Extensions) -> Self:
        return type(self)(self.id, self.input_filter)

    @abstractmethod
    async def transform(self, event: Event) -> Payloads: ...


class ViewSpec(Factory):
    """The manifest entry of a built-in transformer. Each subclass names the `View` that it builds."""

    view: ClassVar[type[View]]

    filter: EventFilter = EventFilter()
    """Narrows it to some runs, threads, tags or components."""

    def problems(self) -> Iterator[Problem]:
        if self.filter.kinds:
            message = f"This type chooses its own kinds ({', '.join(self.view.kinds)}). Leave `kinds` out."
            yield InvalidManifest.problem(message, path=("filter", "kinds"))

    async def build(self, build_context: BuildContext) -> object:
        return self.view(build_context.name, self.filter.replace(kinds=self.view.kinds))
