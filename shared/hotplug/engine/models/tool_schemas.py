"""Rewrites a tool's JSON Schema into the subset that model servers accept.

The result is only shown to the model, and may allow more than the original. Arguments are checked against the original.
"""

from collections.abc import Callable
from urllib.parse import unquote

from hotplug.types.base import Json, as_text

_CHOICES = ("anyOf", "oneOf")
_REFUSED_AT_ROOT = (*_CHOICES, "allOf", "$ref", "not", "enum", "const")
_HOLDS_SCHEMAS = frozenset(
    {*_CHOICES, "allOf", "not", "if", "then", "else", "items", "prefixItems", "contains", "additionalProperties"}
)
_HOLDS_NAMED_SCHEMAS = frozenset({"properties", "patternProperties", "$defs", "definitions"})


def portable_parameters(schema: dict[str, Json]) -> dict[str, Json]:
    """The schema as a plain object with `properties`, in which every array has `items`."""
    flat = schema if schema.keys().isdisjoint(_REFUSED_AT_ROOT) else _flattened(schema)
    root = _with_targets_kept(_with_items(flat), schema)
    return root | {"type": "object", "properties": root.get("properties") or {}}


def portable_output(schema: dict[str, Json]) -> dict[str, Json]:
    """The schema of an answer, in which every array has `items`."""
    return _with_targets_kept(_with_items(schema), schema)


def _map_subschemas(schema: dict[str, Json], change: Callable[[Json], Json]) -> dict[str, Json]:
    """A copy in which `change` has been applied to each schema directly inside this one."""
    copy = dict(schema)
    for keyword, value in schema.items():
        if keyword in _HOLDS_SCHEMAS:
            copy[keyword] = [change(each) for each in value] if isinstance(value, list) else change(value)
        elif keyword in _HOLDS_NAMED_SCHEMAS and isinstance(value, dict):
            copy[keyword] = {name: change(each) for name, each in value.items()}
    return copy


def _with_targets_kept(rewritten: dict[str, Json], original: dict[str, Json]) -> dict[str, Json]:
    """Mends each reference to a part that rewriting has moved or removed, by copying that part to `$defs`."""
    if rewritten == original:
        return rewritten
    names: dict[str, str] = {}
    copies: dict[str, Json] = {}

    def mended(schema: Json) -> Json:
        if not isinstance(schema, dict):
            return schema
        copy = _map_subschemas(schema, mended)
        reference: Json = copy.get("$ref", "")
        target = _target(reference, original)
        if target is None or _target(reference, rewritten) is not None:
            return copy
        if reference not in names:
            name = f"hotplug_{len(names)}"
            names[reference] = name  # Named first, since the target may refer to itself.
            copies[name] = mended(_with_items(target))
        return copy | {"$ref": f"#/$defs/{names[reference]}"}

    root: dict[str, Json] = mended(rewritten)
    if copies:
        root["$defs"] = root.get("$defs", {}) | copies
    return root


def _with_items(schema: Json) -> Json:
    """A copy in which every array, tuples included, has one schema as its `items`."""
    if not isinstance(schema, dict):
        return schema
    copy = _map_subschemas(schema, _with_items)
    types = copy.get("type")
    is_array = types == "array" or (isinstance(types, list) and "array" in types)
    if isinstance(copy.get("items"), list):  # A tuple, as drafts before 2020-12 write it.
        copy["prefixItems"] = copy.pop("items")
        copy.pop("additionalItems", None)
    if is_array and not isinstance(copy.get("items"), dict):
        copy["items"] = _any_of(copy.get("prefixItems") or [{}])
    return copy


def _any_of(schemas: list[Json]) -> Json:
    distinct = list({as_text(schema): schema for schema in schemas}.values())
    return distinct[0] if len(distinct) == 1 else {"anyOf": distinct}


def _flattened(root: dict[str, Json]) -> dict[str, Json]:
    """One object with the properties of all branches. Its description tells the model of the choices."""
    properties, required = _fields(root, root, followed=set())
    flat = {keyword: value for keyword, value in root.items() if keyword not in _REFUSED_AT_ROOT}
    flat["properties"] = properties
    if required:
        flat["required"] = required
    for keyword in _CHOICES:
        if keyword in root:
            rule = f"The arguments must fit one of these: {as_text(root[keyword])}"
            flat["description"] = f"{flat.get('description', '')}\n{rule}".strip()
    return flat


def _fields(schema: Json, root: Json, followed: set[str]) -> tuple[dict[str, Json], list[str]]:
    """Every property that the schema may have, and the names of those that it must have."""
    if not isinstance(schema, dict):
        return {}, []
    properties = dict(schema.get("properties") or {})
    required = list(schema.get("required") or ())

    parts = list(schema.get("allOf") or ())
    reference = schema.get("$ref")
    if reference and reference not in followed:
        followed = followed | {reference}
        parts.append(_target(reference, root))
    for part in parts:
        part_properties, part_required = _fields(part, root, followed)
        properties = properties | {name: each for name, each in part_properties.items() if name not in properties}
        required += part_required

    for keyword in _CHOICES:
        branches = [_fields(branch, root, followed) for branch in schema.get(keyword) or ()]
        variants: dict[str, list[Json]] = {}
        for branch_properties, _ in branches:
            for name, variant in branch_properties.items():
                variants.setdefault(name, []).append(variant)
        for name, schemas in variants.items():
            properties.setdefault(name, _any_of(schemas))
            if all(name in branch_required for _, branch_required in branches):
                required.append(name)
    return properties, list(dict.fromkeys(required))


def _target(reference: Json, root: Json) -> Json:
    """What a reference such as `#/$defs/Order` or `#/anyOf/0` points to, or None."""
    if not isinstance(reference, str) or not reference.startswith("#/"):
        return None
    target = root
    for escaped in unquote(reference).split("/")[1:]:
        name = escaped.replace("~1", "/").replace("~0", "~")
        if isinstance(target, list):
            target = {str(index): each for index, each in enumerate(target)}
        target = target.get(name) if isinstance(target, dict) else None
    return target
