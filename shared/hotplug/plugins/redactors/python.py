"""`type: python` under `redactors`."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from hotplug.extensions.factories import BuildContext
from hotplug.extensions.protocols import Redactor
from hotplug.extensions.wrappers import Wrapper
from hotplug.plugins.python import Python
from hotplug.types.base import Json
from hotplug.types.errors import TypeMismatch
from hotplug.types.events import Event, EventFilter


class PythonRedactor(Python):
    """A plain function that takes an `Event` and returns its payload; or a class whose instances are called so."""

    filter: EventFilter | None = None
    """Which events it applies to."""

    async def build(self, build_context: BuildContext) -> object:
        redactor: Any = await super().build(build_context)
        if inspect.iscoroutinefunction(redactor) or inspect.iscoroutinefunction(type(redactor).__call__):
            raise TypeMismatch("A redactor runs as each event is made, so it cannot be async. Write it with `def`.")
        return _Filtered(redactor, self.filter) if self.filter else redactor


@dataclass(frozen=True)
class _Filtered(Wrapper):
    inner: Redactor
    filter: EventFilter

    def __call__(self, event: Event) -> Mapping[str, Json]:
        return self.inner(event)
