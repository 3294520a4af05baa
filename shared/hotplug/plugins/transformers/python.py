"""`type: python` under `transformers`."""

import inspect
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, Self

from hotplug.events.views import fresh_copy
from hotplug.extensions.facade import Extensions
from hotplug.extensions.factories import BuildContext
from hotplug.extensions.wrappers import Wrapper
from hotplug.plugins.python import Python
from hotplug.types.base import Json
from hotplug.types.errors import TypeMismatch, describe
from hotplug.types.events import Event, EventFilter
from hotplug.types.ids import check_name


class PythonTransformer(Python):
    """A class with `transform`, which each run gets a copy of; or a function, if it keeps no state."""

    filter: EventFilter | None = None
    """Instead of the target's own `input_filter`."""

    async def build(self, build_context: BuildContext) -> object:
        target = await self.load(build_context, as_is=True)
        if not callable(getattr(target, "transform", target)):
            raise TypeMismatch(f"The target gives a {type(target).__name__}, which has no method `transform`.")
        if hasattr(target, "transform") and not hasattr(target, "for_run"):
            _check_copy(target)
        wanted = self.filter or getattr(target, "input_filter", None) or EventFilter()
        return _Adapted(
            check_name(getattr(target, "id", build_context.name)), EventFilter.model_validate(wanted), target
        )


def _check_copy(target: object) -> None:
    try:
        deepcopy(target)
    except Exception as error:
        raise TypeMismatch(
            f"Each run needs a copy of the transformer, and it cannot be copied ({describe(error)}). "
            "Give it a method `for_run(extensions)` that returns a fresh one."
        ) from None


@dataclass(frozen=True)
class _Adapted(Wrapper):
    """A user's function or object, as a `Transformer`."""

    id: str
    input_filter: EventFilter
    inner: Any

    def for_run(self, extensions: Extensions) -> Self:
        return replace(self, inner=fresh_copy(self.inner, extensions)) if hasattr(self.inner, "transform") else self

    async def transform(self, event: Event) -> Sequence[Mapping[str, Json]]:
        outputs = getattr(self.inner, "transform", self.inner)(event)
        payloads: Sequence[Mapping[str, Json]] = await outputs if inspect.isawaitable(outputs) else outputs
        return payloads
