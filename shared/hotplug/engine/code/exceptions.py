"""Stores the exception that ended a hosted agent's step, so that its framework sees the same on replay."""

import sys
from functools import reduce

from pydantic_core import to_jsonable_python

from hotplug.events.redaction import masked_values
from hotplug.types.base import Json, Record


class StoredException(Record):
    """An exception as JSON. An argument or an attribute that is not JSON is stored as None."""

    module: str
    name: str
    arguments: list[Json]
    attributes: dict[str, Json]

    @classmethod
    def of(cls, error: Exception) -> "StoredException":
        return cls(
            module=type(error).__module__,
            name=type(error).__qualname__,
            arguments=[_plain(argument) for argument in error.args],
            attributes={name: _plain(value) for name, value in vars(error).items()},
        )

    def rebuilt(self) -> Exception | None:
        """None if its class cannot be made again. Stored text never decides what is imported or constructed."""
        try:
            kind: Json = reduce(getattr, self.name.split("."), sys.modules[self.module])
            if not issubclass(kind, Exception):
                return None
            error: Exception = kind.__new__(kind)
        except (KeyError, AttributeError, TypeError):
            return None
        error.args = tuple(self.arguments)
        vars(error).update(self.attributes)
        return error


def _plain(value: object) -> Json:
    try:
        return masked_values(to_jsonable_python(value, fallback=lambda _: None))
    except ValueError:
        return None
