"""Records that are made for every token and step. A msgspec struct costs a fifth of what a pydantic model does."""

from functools import cache
from typing import Any, Self, get_type_hints

import msgspec
from msgspec import NODEFAULT, structs
from msgspec.json import Decoder
from pydantic import GetCoreSchemaHandler, create_model
from pydantic_core import core_schema

from hotplug.types.base import Json, Record, encode_quickly


def _record(kind: type[Record], value: Json) -> Record:
    return kind.model_validate(value)


@cache
def _decoder(kind: type) -> Decoder[Any]:
    return Decoder(kind, dec_hook=_record)


class Struct(msgspec.Struct, frozen=True, gc=False):
    """It has a `Record`'s methods, and can be a field of one."""

    def encode(self) -> bytes:
        return encode_quickly(self)

    @classmethod
    def decode(cls, line: bytes) -> Self:
        """Raises `ValueError` if it does not fit."""
        decoded: Self = _decoder(cls).decode(line)
        return decoded

    def replace(self, **changes: Any) -> Self:
        return structs.replace(self, **changes)

    def model_dump(self, **options: Any) -> dict[str, Json]:
        return self._as_model().model_dump(**options)

    def model_dump_json(self, **options: Any) -> str:
        return self._as_model().model_dump_json(**options)

    def _as_model(self) -> Record:
        return self.model().model_construct(**structs.asdict(self))

    @classmethod
    @cache
    def model(cls) -> type[Record]:
        """A pydantic model of the same shape, for schemas."""
        hints = get_type_hints(cls)
        fields: dict[str, Any] = {
            field.name: (hints[field.name], ... if field.default is NODEFAULT else field.default)
            for field in structs.fields(cls)
        }
        return create_model(cls.__name__, __base__=Record, __doc__=cls.__doc__, __module__=cls.__module__, **fields)

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler) -> core_schema.CoreSchema:
        schema = handler.generate_schema(cls.model())
        return core_schema.no_info_wrap_validator_function(
            lambda value, validate: value if isinstance(value, cls) else cls(**vars(validate(value))),
            schema,
            serialization=core_schema.plain_serializer_function_ser_schema(cls._as_model, return_schema=schema),
        )
