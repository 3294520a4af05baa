"""The manifest's JSON Schema, for editors. `hotplug validate` checks more, such as what entries need of each other."""

from typing import Any

from hotplug.extensions.factories import FactoryRegistry
from hotplug.manifest.code_section import SECTION, CodeSection
from hotplug.registry.entries import IMPLIED_TYPES
from hotplug.types.base import Json
from hotplug.types.ids import KIND_OF, NAME
from hotplug_cli.proto.schemas import DIALECT, Plain, definitions


class _WithReferences(Plain):
    """A reference such as `${TIMEOUT}` may stand for a number or a switch."""

    def int_schema(self, schema: Any) -> dict[str, Json]:
        return _or_reference(super().int_schema(schema))

    def float_schema(self, schema: Any) -> dict[str, Json]:
        return _or_reference(super().float_schema(schema))

    def bool_schema(self, schema: Any) -> dict[str, Json]:
        return _or_reference(super().bool_schema(schema))


def _or_reference(schema: dict[str, Json]) -> dict[str, Json]:
    return {"anyOf": [schema, {"type": "string", "pattern": r"\$\{"}]}


def manifest_schema(factories: FactoryRegistry) -> dict[str, Json]:
    specs = {kind: {name: factories.spec(kind, name) for name in factories.types(kind)} for kind in KIND_OF.values()}
    models = dict.fromkeys(spec for types in specs.values() for spec in types.values())
    references, defs = definitions([*models, CodeSection], _WithReferences)
    code = {"anyOf": [references.pop(CodeSection), {"type": "null"}]}
    for reference in references.values():
        defs[reference["$ref"].rpartition("/")[2]]["properties"]["type"] = {"type": "string"}
    sections = {
        section: {
            "type": ["object", "null"],
            "propertyNames": {"pattern": f"^{NAME.pattern}$"},
            "additionalProperties": _entry(kind, {name: references[spec] for name, spec in specs[kind].items()}),
        }
        for section, kind in KIND_OF.items()
    }
    return DIALECT | {
        "title": "Hotplug manifest",
        "type": "object",
        "properties": {SECTION: code, **sections},
        "patternProperties": {r"^(x-|\$)": {}},
        "additionalProperties": False,
        "$defs": defs,
    }


def _entry(kind: str, types: dict[str, Json]) -> dict[str, Json]:
    """An alias may be just its target, and an agent may be left empty."""
    implied = IMPLIED_TYPES.get(kind)

    def has_type(name: str) -> dict[str, Json]:
        return {
            "type": "object",
            "properties": {"type": {"const": name}},
            "required": [] if name == implied else ["type"],
        }

    return {
        "type": {"alias": ["object", "string"], "agent": ["object", "null"]}.get(kind, "object"),
        "properties": {"type": {"enum": list(types)}},
        "required": [] if implied else ["type"],
        "allOf": [{"if": has_type(name), "then": reference} for name, reference in types.items()],
    }
