"""JSON Schema checks. A `$ref` reaches only within its own schema: nothing is fetched."""

from functools import lru_cache
from typing import TYPE_CHECKING

from hotplug.types.base import Json, decode, encode
from hotplug.types.errors import InvalidSchema

if TYPE_CHECKING:
    from jsonschema.protocols import Validator


def check_schema(schema: Json) -> None:
    """Raises `InvalidSchema` unless `schema` is one."""
    _validator(encode(schema))


def violation(schema: Json, value: Json) -> str | None:
    """Why `value` does not fit `schema`, or None if it does."""
    from jsonschema.exceptions import best_match
    from referencing.exceptions import Unresolvable

    try:
        error = best_match(_validator(encode(schema)).iter_errors(value))
    except Unresolvable as missing:
        raise InvalidSchema(f"The schema refers to {missing.ref!r}. Put that definition in its $defs.") from None
    return None if error is None else f"{error.json_path}: {error.message[:500]}"


@lru_cache(maxsize=1024)
def _validator(encoded: bytes) -> "Validator":
    from jsonschema import Draft202012Validator, SchemaError
    from jsonschema.validators import validator_for
    from referencing import Registry

    schema = decode(encoded)
    dialect = validator_for(schema, Draft202012Validator) if isinstance(schema, dict) else Draft202012Validator
    try:
        dialect.check_schema(schema)
    except SchemaError as error:
        raise InvalidSchema(f"Not a valid JSON Schema at {error.json_path}: {error.message}.") from None
    return dialect(schema, registry=Registry())
