"""Turns pydantic's findings into sentences that name the cause and the remedy."""

from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from hotplug.types.base import Json, decode
from hotplug.types.errors import InvalidRequest, LimitExceeded, suggest
from hotplug.types.policy import MAX_VALUE_BYTES

M = TypeVar("M", bound=BaseModel)
KeyPath = tuple[str | int, ...]

# About what each takes in memory.
_LIST_BYTES = 100
_OBJECT_BYTES = 200
_ITEM_BYTES = 40


def findings(model: type[BaseModel], error: ValidationError) -> list[tuple[KeyPath, str]]:
    """Each fault with the path to it. The faulty values are left out, as they may be secret."""
    return [(fault["loc"], _explain(model, fault)) for fault in error.errors(include_url=False)]


def summary(model: type[BaseModel], error: ValidationError) -> str:
    found = findings(model, error)[:10]
    return " ".join(f"{'.'.join(map(str, path))[:200]}: {text}" if path else text for path, text in found)


def read(model: type[M], value: Json) -> M:
    """Validates a request."""
    try:
        return model.model_validate(value)
    except ValidationError as error:
        raise InvalidRequest(summary(model, error)) from None


def read_body(model: type[M], body: dict[str, Json]) -> M:
    """Like `read`, but a null stands for a field that was left out, unless that field is required."""
    return read(model, {key: value for key, value in body.items() if value is not None or _required(model, key)})


def _required(model: type[BaseModel], key: str) -> bool:
    return key in model.model_fields and model.model_fields[key].is_required()


def check_decoded_size(data: bytes, limit: int) -> None:
    """Refuses JSON that would take over `limit` bytes once decoded. `[[[]]],` takes seventy times its length."""
    if len(data) * _LIST_BYTES <= limit:
        return
    unescaped = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    size = 0
    in_text = False
    for start in range(0, len(unescaped), 2**20):
        pieces = unescaped[start : start + 2**20].split(b'"')
        structure = b"".join(pieces[in_text::2])
        in_text ^= len(pieces) % 2 == 0
        size += structure.count(b"[") * _LIST_BYTES
        size += structure.count(b"{") * _OBJECT_BYTES
        size += structure.count(b",") * _ITEM_BYTES
        if size > limit:
            raise LimitExceeded(
                f"The body has so many lists, objects and values that reading it would take over {limit:,} bytes, "
                "eight times max_value_bytes. Send it as text, or keep it elsewhere and pass its address."
            )


def read_object(data: bytes, max_value_bytes: int = MAX_VALUE_BYTES) -> dict[str, Json]:
    """Decodes a request's body, which must be one JSON object."""
    check_decoded_size(data, 8 * max(max_value_bytes, MAX_VALUE_BYTES))
    if not data.strip():
        raise InvalidRequest("The body is empty. Send a JSON object.")
    try:
        value = decode(data.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise InvalidRequest(f"The body is not UTF-8 at byte {error.start}. Send JSON as UTF-8.") from None
    except ValueError as error:
        cause = str(error).replace("recursion limit exceeded", "nesting is too deep")
        raise InvalidRequest(f"The body is not valid JSON: {cause}.") from None
    if not isinstance(value, dict):
        raise InvalidRequest('The body must be a JSON object, such as {"input": "Hello"}.')
    return value


def _explain(model: type[BaseModel], fault: ErrorDetails) -> str:
    match fault["type"]:
        case "extra_forbidden":
            return f"Unknown key. {suggest(str(fault['loc'][-1]), _keys_at(model, fault['loc'][:-1]))}"
        case "missing":
            return "This key is required."
        case "string_type" if isinstance(fault["input"], int | float):
            return "This must be text. Put the value in quotes."
        case "list_type" | "tuple_type":
            return "This must be a list, such as [a, b]."
        case "model_type" | "dict_type":
            return "This must be a mapping of keys to values."
    return fault["msg"].removeprefix("Value error, ").removesuffix(".") + "."


def _keys_at(model: type[BaseModel], path: KeyPath) -> list[str]:
    """The keys of the model that `path` leads to. List indexes and mapping keys on the way are passed over."""
    for key in path:
        if isinstance(key, str) and (field := model.model_fields.get(key)):
            model = _model_in(field.annotation) or model
    return [field.alias or name for name, field in model.model_fields.items()]


def _model_in(annotation: Any) -> type[BaseModel] | None:
    if inner := get_args(annotation):
        return next(filter(None, map(_model_in, inner)), None)
    return annotation if isinstance(annotation, type) and issubclass(annotation, BaseModel) else None
