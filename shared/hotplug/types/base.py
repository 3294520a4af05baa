"""The base of every record, and JSON as Hotplug reads and writes it."""

from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any, Self, TypeAlias

from msgspec import Raw, Struct, to_builtins
from msgspec.json import Encoder
from pydantic import BaseModel, ConfigDict
from pydantic_core import from_json, to_json

from hotplug.support.gc_pause import in_bulk

Json: TypeAlias = Any
"""Any value that JSON can hold."""


class Record(BaseModel):
    """Data that Hotplug writes. Unknown fields are ignored, so that a newer peer can add some."""

    model_config = ConfigDict(frozen=True, defer_build=True, use_attribute_docstrings=True)

    def encode(self) -> bytes:
        return self.__pydantic_serializer__.to_json(self)

    @classmethod
    def decode(cls, data: bytes) -> Self:
        with in_bulk():
            return cls.model_validate_json(data)

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed, unchecked."""
        return self.model_copy(update=changes)


class StrictModel(Record):
    """Data that people write. An unknown field is a mistake, and is refused."""

    model_config = ConfigDict(extra="forbid")


def _as_dict(value: object) -> Json:
    if not isinstance(value, Struct):
        raise TypeError(f"JSON cannot hold a value of type {type(value).__name__}")
    return to_builtins(value)


def encode(value: object) -> bytes:
    """One line of JSON. Models, dataclasses and dates are converted; NaN and infinity become null."""
    return to_json(value, inf_nan_mode="null", fallback=_as_dict)


encode_quickly = Encoder(
    enc_hook=lambda other: Raw(other.encode() if isinstance(other, Record) else encode(other))
).encode
"""Like `encode`, and three times as fast for what is plain JSON already."""


def decode(data: bytes | str) -> Json:
    return from_json(data, allow_inf_nan=False)


def as_text(value: Json) -> str:
    """Text as it is, and anything else as JSON text."""
    return value if isinstance(value, str) else encode(value).decode()


def json_or_text(text: str) -> Json:
    with suppress(ValueError):
        return decode(text)
    return text


MAX_DEPTH = 100
"""The parser stops at about 200 levels, and a value is stored inside records that add some."""


def depth(value: Json) -> int:
    """How deeply lists and objects nest in `value`."""
    levels = 0
    level = [value]
    while level := [item for item in level if isinstance(item, dict | list)]:
        levels += 1
        level = [child for item in level for child in (item.values() if isinstance(item, dict) else item)]
    return levels


utc_now: Callable[[], datetime] = partial(datetime.now, UTC)
