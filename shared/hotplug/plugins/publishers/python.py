"""`type: python`: a function that takes events, or an object whose `publish` does."""

from collections.abc import Sequence
from typing import Any

from hotplug.extensions.factories import BuildContext
from hotplug.extensions.functions import call
from hotplug.extensions.wrappers import Wrapper
from hotplug.plugins.publishers.base import Publisher, PublisherOptions
from hotplug.plugins.python import Python
from hotplug.types.errors import TypeMismatch
from hotplug.types.events import Event


class PythonPublisher(Python, PublisherOptions):
    """A function, sync or async, that takes a list of one run's events; or an `EventPublisher`."""

    async def build(self, build_context: BuildContext) -> object:
        return CodePublisher(self, await self.load(build_context, as_is=True))


class CodePublisher(Publisher, Wrapper):
    """Gives events to a function or an object of the user's."""

    batch = 100

    def __init__(self, spec: PythonPublisher, target: Any) -> None:
        super().__init__(spec)
        self.inner = target
        self._publish = getattr(target, "publish", target)
        if not callable(self._publish):
            raise TypeMismatch(f"The target gives a {type(target).__name__}, which is no function and lacks publish.")
        if "filter" not in spec.model_fields_set:
            self.filter = getattr(target, "filter", self.filter)

    async def send(self, events: Sequence[Event]) -> None:
        await call(self._publish, list(events))
