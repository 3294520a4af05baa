"""What is known of a value before any run, and whether such a value could fit a JSON Schema.

Only what can never fit is reported. Where a schema says something that is not understood here, anything may fit.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import reduce

from hotplug.types.base import Json, encode
from hotplug.types.expressions import is_expression, plain_path, render
from hotplug.types.parsing import KeyPath

MAX_DEPTH = 6
"""Schemas can refer to themselves, so they are followed only this far."""
_TYPES = {type(None): "null", bool: "boolean", int: "integer", float: "number", str: "string"}


@dataclass(frozen=True)
class Shape:
    """A JSON Schema, in which a subschema may itself be a `Shape`. `Shape()` says nothing."""

    schema: Json = None
    document: Json = None
    """The schema that its `$ref`s point into, if that is not itself."""

    @classmethod
    def of_template(cls, template: Json, scope: Mapping[str, "Shape"]) -> "Shape":
        if is_expression(template):
            path = plain_path(template)
            if not path:
                return cls()
            return reduce(Shape.at, path[1:], scope.get(str(path[0]), cls()))
        if isinstance(template, dict):
            fields = {key: cls.of_template(item, scope) for key, item in template.items()}
            return cls({"type": "object", "properties": fields, "required": [*fields], "additionalProperties": False})
        if isinstance(template, list):
            return cls({"type": "array", "prefixItems": [cls.of_template(item, scope) for item in template]})
        return cls({"type": _TYPES.get(type(template)), "const": render(template, {})})

    @classmethod
    def either(cls, shapes: Iterable["Shape"]) -> "Shape":
        return cls({"anyOf": list(shapes)})

    def listed(self) -> "Shape":
        return Shape({"type": "array", "items": self})

    def at(self, key: str | int) -> "Shape":
        """What JMESPath finds under a key, or under any index."""
        holder = "object" if isinstance(key, str) else "array"
        found = []
        for option in self.options():
            inner = option.inner(key) if option.get("type") in (holder, None) else None
            found.append(inner or NULL)
        return Shape.either(found)

    def inner(self, key: str | int) -> "Shape | None":
        """The shape of a property or an item; None if there can be no such property."""
        if isinstance(key, int):
            return self._below(None if self.get("prefixItems") else self.get("items"))
        rest = None if self.get("patternProperties") else self.get("additionalProperties")
        found = self.get("properties", {}).get(key, rest)
        return None if found is False else self._below(found)

    def get(self, keyword: str, default: Json = None) -> Json:
        return self.schema.get(keyword, default) if isinstance(self.schema, dict) else default

    def options(self, depth: int = 0) -> Iterator["Shape"]:
        """The alternatives that it allows, each of one type or none."""
        if depth > MAX_DEPTH:
            yield Shape()
        elif reference := self.get("$ref"):
            definitions = (self.document or self.schema).get("$defs", {})
            yield from self._below(definitions.get(reference.removeprefix("#/$defs/"))).options(depth + 1)
        elif isinstance(self.get("type"), list):
            yield from (self._below(self.schema | {"type": each}) for each in self.get("type"))
        elif not self.get("type") and (choices := self.get("anyOf") or self.get("oneOf")):
            for choice in choices:
                yield from self._below(choice).options(depth + 1)
        else:
            yield self

    def _below(self, schema: Json) -> "Shape":
        return schema if isinstance(schema, Shape) else Shape(schema, self.document or self.schema)


NULL = Shape({"type": "null"})


def type_error(given: Shape, wanted: Shape, path: KeyPath = ()) -> tuple[KeyPath, str] | None:
    """Where and why no value of the `given` shape is of the `wanted` one; None if some may be."""
    if len(path) >= MAX_DEPTH:
        return None
    faults = []
    for one in given.options():
        for other in wanted.options():
            fault = next(_faults(one, other, path), None)
            if fault is None:
                return None
            faults.append(fault)
    return max(faults, key=lambda fault: len(fault[0]), default=None)


def _faults(given: Shape, wanted: Shape, path: KeyPath) -> Iterator[tuple[KeyPath, str]]:
    have = given.get("type")
    want = wanted.get("type")
    value = given.get("const")
    if have and want and have != want and {have, want} != {"integer", "number"}:
        yield path, f"it is of type {have}, where {want} is needed"
    elif value is not None and value not in wanted.get("enum", [value]):
        yield path, f"{encode(value).decode()[:80]} is not one of {encode(wanted.get('enum')).decode()[:200]}"
    elif have == "object":
        yield from _object_faults(given, wanted, path)
    elif have == "array":
        for index, item in enumerate(map(given._below, given.get("prefixItems") or [given.get("items")])):
            if fault := type_error(item, wanted.inner(index) or Shape(), (*path, index)):
                yield fault


def _object_faults(given: Shape, wanted: Shape, path: KeyPath) -> Iterator[tuple[KeyPath, str]]:
    for key in dict.fromkeys([*given.get("required", ()), *wanted.get("required", ())]):
        have = given.inner(key)
        want = wanted.inner(key)
        if have is None:
            yield path, f"it lacks the required key {key!r}"
        elif want is None:
            yield (*path, key), f"there is no such key, only: {', '.join(wanted.get('properties', ())) or 'none'}"
        elif fault := type_error(have, want, (*path, key)):
            yield fault
