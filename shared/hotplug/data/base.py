"""The base of every record, and JSON as Hotplug reads and writes it."""

from datetime import UTC, datetime
from typing import Any, TypeAlias

from pydantic import BaseModel, ConfigDict
from pydantic_core import from_json, to_json

Json: TypeAlias = Any
"""Any value that JSON can hold."""


class Record(BaseModel):
    """Data that Hotplug writes. Unknown fields are ignored, so that a newer peer can add some."""

    model_config = ConfigDict(frozen=True, defer_build=True, use_attribute_docstrings=True)

    def encode(self) -> bytes:
        return self.__pydantic_serializer__.to_json(self)


class Form(Record):
    """Data that people write. An unknown field is a mistake, and is refused."""

    model_config = ConfigDict(extra="forbid")


def encode(value: object) -> bytes:
    """One line of JSON. Models, dataclasses and dates are converted; NaN and infinity become null."""
    return to_json(value, inf_nan_mode="null")


def decode(data: bytes | str) -> Json:
    return from_json(data, allow_inf_nan=False)


def as_text(value: Json) -> str:
    """Text as it is, and anything else as JSON text."""
    return value if isinstance(value, str) else encode(value).decode()


def depth(value: Json) -> int:
    """How deeply lists and objects nest in `value`."""
    levels, level = 0, [value]
    while level := [item for item in level if isinstance(item, dict | list)]:
        levels += 1
        level = [child for item in level for child in (item.values() if isinstance(item, dict) else item)]
    return levels


def utc_now() -> datetime:
    return datetime.now(UTC)
