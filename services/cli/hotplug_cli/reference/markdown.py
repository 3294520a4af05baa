"""Markdown for tables, and for the fields of a model."""

import json
from collections.abc import Collection, Iterable, Iterator, Sequence

from pydantic import BaseModel

from hotplug.types.base import Json
from hotplug_cli.proto.schemas import Plain

_TYPE_NAMES = {"string": "text", "object": "mapping", "date-time": "time", "file-path": "path", "uri": "URL"}


def code(text: object) -> str:
    return f"`{text}`"


def codes(texts: Iterable[object]) -> str:
    return ", ".join(map(code, texts))


def one_line(text: str | None) -> str:
    return " ".join((text or "").split())


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """With no rows, it is empty text."""
    lines = [_row(cells) for cells in rows]
    if not lines:
        return ""
    return "\n".join([_row(headings), "|---" * len(headings) + "|", *lines])


def _row(cells: Sequence[str]) -> str:
    escaped = [one_line(cell).replace("|", r"\|") for cell in cells]
    return f"| {' | '.join(escaped)} |"


class FieldTables:
    """Makes the tables of fields for one page.

    A field whose type is another model links to that model's own table. `nested` gives those, for the end of the page.
    Without `links`, such a type is only named. `defaults` is for what users write, and not for what they read.
    """

    def __init__(self, *, links: bool = True, defaults: bool = True) -> None:
        self._links = links
        self._defaults = defaults
        self._definitions: dict[str, Json] = {}
        self._linked: list[str] = []

    def schema(self, model: type[BaseModel]) -> dict[str, Json]:
        schema = model.model_json_schema(schema_generator=Plain)
        self._definitions |= schema.get("$defs", {})
        return schema

    def table(self, model: type[BaseModel], without: Collection[str] = ()) -> str:
        return self._table(self.schema(model), without)

    def rows(self, schema: dict[str, Json]) -> dict[str, list[str]]:
        """The type, the default and the description of each field."""
        rows = {}
        for name, field in schema.get("properties", {}).items():
            default = "required" if name in schema.get("required", ()) else _default(field.get("default"))
            rows[name] = [self._type(field), default, field.get("description", "")]
        return rows

    def nested(self) -> Iterator[str]:
        yield "## Nested types"
        # Making a table can link to more types, which this loop then reaches too.
        for name in self._linked:
            schema = self._definitions[name]
            yield f"### {name}"
            yield one_line(schema.get("description"))
            yield self._table(schema)

    def _table(self, schema: dict[str, Json], without: Collection[str] = ()) -> str:
        rows = [[code(name), *cells] for name, cells in self.rows(schema).items() if name not in without]
        if self._defaults:
            return table(["Field", "Type", "Default", "Meaning"], rows)
        return table(["Field", "Type", "Meaning"], [[name, type, meaning] for name, type, _, meaning in rows])

    def _type(self, schema: Json) -> str:
        match schema:
            case {"$ref": reference}:
                return self._link(reference.rpartition("/")[2])
            case {"anyOf": choices} | {"oneOf": choices}:
                names = [self._type(choice) for choice in choices if choice.get("type") != "null"]
                return " or ".join(dict.fromkeys(names))
            case {"enum": values}:
                return ", ".join(map(_value, values))
            case {"const": value}:
                return _value(value)
            case {"type": "array", "items": items} if items:
                return f"list of {self._type(items)}"
            case {"type": "array"}:
                return "list"
            case {"type": "object", "additionalProperties": dict(values)} if values:
                return f"mapping to {self._type(values)}"
            case {"format": str(name)} if name in _TYPE_NAMES:
                return _TYPE_NAMES[name]
            case {"type": str(name)}:
                return _TYPE_NAMES.get(name, name)
            case _:
                return "JSON"

    def _link(self, name: str) -> str:
        definition = self._definitions[name]
        if "properties" not in definition:
            return self._type(definition)
        if not self._links:
            return name
        if name not in self._linked:
            self._linked.append(name)
        return f"[{name}](#{name.lower()})"


def _default(value: Json) -> str:
    """That of a nested type is in its own table."""
    if value in (None, "", []) or isinstance(value, dict):
        return ""
    return _value(value)


def _value(value: Json) -> str:
    return code(value if isinstance(value, str) else json.dumps(value))
