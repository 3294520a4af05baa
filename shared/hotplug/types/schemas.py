"""JSON Schema checks. A `$ref` reaches only within its own schema: nothing is fetched."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from hotplug.types.base import Json, decode, encode
from hotplug.types.errors import InvalidSchema

if TYPE_CHECKING:
    from jsonschema_rs import ValidationError, Validator

MAX_MESSAGE_LENGTH = 500

_HOLD_SCHEMAS = frozenset({
    "additionalItems", "additionalProperties", "allOf", "anyOf", "contains", "else", "if", "items", "not", "oneOf",
    "prefixItems", "propertyNames", "then", "unevaluatedItems", "unevaluatedProperties",
})  # fmt: skip
"""Keywords whose value is a schema, or a list of them."""
_HOLD_NAMED_SCHEMAS = frozenset({
    "$defs", "definitions", "dependencies", "dependentSchemas", "patternProperties", "properties",
})  # fmt: skip
"""Keywords whose value maps names to schemas."""


def check_schema(schema: Json) -> None:
    """Raises `InvalidSchema` unless `schema` is one.

    A `$ref` that leads nowhere fails only when the schema is used, so that a stored revision with one still loads.
    """
    with suppress(LookupError):
        _validator(encode(schema))


def violation(schema: Json, value: Json) -> str | None:
    """Why `value` does not fit `schema`, or None if it does."""
    try:
        validator = _validator(encode(schema))
    except LookupError as missing:
        raise InvalidSchema(f"The schema refers to what it lacks ({missing}). Put that in its own $defs.") from None
    error = next(validator.iter_errors(value), None)
    return None if error is None else _explain(error)


@lru_cache(maxsize=1024)
def _validator(encoded: bytes) -> "Validator":
    """Reads the schema by the draft that it names. Failing that, reads it as people write schemas in practice."""
    from jsonschema_rs import ValidationError, validator_for

    schema = decode(encoded)
    if not isinstance(schema, dict | bool):
        raise InvalidSchema("Not a valid JSON Schema at $: it must be an object, such as {type: string}.")
    options: dict[str, Any] = {"offline": True, "validate_formats": False}
    with suppress(ValidationError):
        return validator_for(schema, **options)
    try:
        return validator_for(_upgraded(schema), keywords={"pattern": _LenientPattern}, **options)
    except ValidationError as error:
        if error.kind.name == "$ref":
            raise LookupError(error.message) from None
        raise InvalidSchema(f"Not a valid JSON Schema at {_explain(error)}.") from None


def _explain(error: "ValidationError") -> str:
    """The place and the fault. Where no branch of a union fits, it is that of the branch which came closest."""
    closest = max(_causes(error), key=lambda cause: (len(cause.instance_path), cause.kind.name != "type"))
    place = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in closest.instance_path)
    message = closest.message
    if len(message) > MAX_MESSAGE_LENGTH:  # It starts with the value, and ends with what is wrong with it.
        half = MAX_MESSAGE_LENGTH // 2
        message = f"{message[:half]}…{message[-half:]}"
    return f"${place}: {message}"


def _causes(error: "ValidationError") -> Iterator["ValidationError"]:
    is_union = error.kind.name in ("anyOf", "oneOf")
    branches = getattr(error.kind, "context", []) if is_union else []
    if not branches or not all(branches):  # With `oneOf`, the fault may be that several fit.
        yield error
        return
    for branch in branches:
        for inner in branch:
            yield from _causes(inner)


def _upgraded(schema: Json) -> Json:
    """The schema in draft 2020-12. Many schemas use the forms of older drafts without naming one, or mix drafts."""
    if isinstance(schema, list):
        return [_upgraded(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    schema = _upgraded_keywords(schema)
    for keyword, value in schema.items():
        if keyword in _HOLD_SCHEMAS:
            schema[keyword] = _upgraded(value)
        elif keyword in _HOLD_NAMED_SCHEMAS and isinstance(value, dict):
            schema[keyword] = {name: _upgraded(each) for name, each in value.items()}
    return schema


def _upgraded_keywords(original: dict[str, Json]) -> dict[str, Json]:
    """A copy of one schema with its own keywords upgraded, but not those of the schemas inside it."""
    schema = dict(original)
    schema.pop("$schema", None)
    if str(schema.get("$id")).startswith("#/"):  # Generators for draft 7 label each schema with its own place.
        del schema["$id"]
    if isinstance(schema.get("$ref"), str):  # Names of generic types, such as Page[Order], are seldom escaped.
        schema["$ref"] = quote(schema["$ref"], safe="#/$%:?=&")

    if isinstance(schema.get("items"), list):  # A tuple, up to draft 2019-09.
        schema["prefixItems"] = schema["items"]
        schema["items"] = schema.pop("additionalItems", True)

    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(schema.get(exclusive), bool):  # A flag on the bound, in draft 4 and OpenAPI 3.0.
            is_exclusive = schema.pop(exclusive)
            if is_exclusive and bound in schema:
                schema[exclusive] = schema.pop(bound)

    if isinstance(schema.get("required"), bool):  # In draft 3, each property says for itself that it is required.
        del schema["required"]
    properties = schema.get("properties")
    if isinstance(properties, dict) and "required" not in schema:
        schema["required"] = [
            name for name, each in properties.items() if isinstance(each, dict) and each.get("required") is True
        ]
    return schema


class _LenientPattern:
    """The `pattern` keyword, for a schema that the validator's own engine may have refused a pattern of."""

    def __init__(self, parent_schema: dict[str, Json], value: Json, schema_path: list[str | int]) -> None:
        self._pattern = value
        self._search = _compile_pattern(value)

    def validate(self, instance: Json) -> None:
        if isinstance(instance, str) and self._search(instance) is None:
            raise ValueError(f'"{instance}" does not match "{self._pattern}"')


def _compile_pattern(pattern: str) -> Callable[[str], object]:
    r"""Tries the standard's ECMAScript, then Python's dialect (`\Z`), then all that browsers allow (`[\w-.]`)."""
    from regress import Regex, RegressError

    with suppress(RegressError):
        return Regex(pattern, "u").find
    with suppress(re.error):
        return re.compile(pattern).search
    try:
        return Regex(pattern).find
    except RegressError as error:
        raise ValueError(f'"{pattern}" is not a regular expression ({error})') from None
