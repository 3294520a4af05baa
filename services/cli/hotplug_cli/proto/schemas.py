"""A JSON Schema for each message. Each file stands alone, so any validator can use it as it is."""

from collections.abc import Iterable
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from hotplug.nats.outbox import BY_REFERENCE
from hotplug.types.base import Json
from hotplug.types.events import Event
from hotplug.types.payloads import PAYLOADS

DIALECT = {"$schema": GenerateJsonSchema.schema_dialect}


class Plain(GenerateJsonSchema):
    """Generates JSON Schema that AsyncAPI's tools can read."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def tagged_union_schema(self, schema: Any) -> dict[str, Json]:
        """`discriminator` is OpenAPI's, and means something else in AsyncAPI."""
        return {key: value for key, value in super().tagged_union_schema(schema).items() if key != "discriminator"}

    def model_schema(self, schema: Any) -> dict[str, Json]:
        found = super().model_schema(schema)
        # AsyncAPI's tools take a property of this name for a reference, and fail.
        if named := found.get("properties", {}).pop("$ref", None):
            found["patternProperties"] = {r"^\$ref$": named}
        # A model that sees its input before validation does so to take a word in place of a mapping.
        if any(each.info.mode == "before" for each in schema["cls"].__pydantic_decorators__.model_validators.values()):
            found["type"] = ["object", "string"]
        return found


def path_of(model: type[BaseModel]) -> str:
    return f"schemas/{model.__name__}.json"


def definitions(
    models: Iterable[type[BaseModel]], generator: type[Plain] = Plain
) -> tuple[dict[type, Json], dict[str, Json]]:
    """A reference for each model, and the `$defs` that they point into."""
    references, schema = models_json_schema([(model, "validation") for model in models], schema_generator=generator)
    return {model: reference for (model, _), reference in references.items()}, schema["$defs"]


def schema_of(model: type[BaseModel]) -> dict[str, Json]:
    if model is Event.model():
        return DIALECT | _event()
    return DIALECT | model.model_json_schema(schema_generator=Plain)


def _event() -> dict[str, Json]:
    """Other kinds, such as a transformer's `view.*` and those that a tool emits, may carry any object."""
    references, defs = definitions([Event.model(), *PAYLOADS])
    defs["Redacted"] = {
        "description": "Redaction changed this payload, and may have taken any field from it.",
        "required": ["redacted"],
        "properties": {"redacted": {"const": True}},
    }
    defs["ByReference"] = {
        "description": "The payload is too large for a NATS message. `runs.events` has it.",
        "required": list(BY_REFERENCE),
        "maxProperties": 1,
    }
    others = [{"$ref": "#/$defs/Redacted"}, {"$ref": "#/$defs/ByReference"}]
    by_kind = [
        {
            "if": {"properties": {"kind": {"enum": list(kinds)}}},
            "then": {"properties": {"payload": {"anyOf": [references[payload], *others]}}},
        }
        for payload, kinds in PAYLOADS.items()
    ]
    return {**defs.pop("Event"), "allOf": by_kind, "$defs": defs}
