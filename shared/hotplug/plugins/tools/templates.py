"""Placeholders in a tool's entry: `{name}` for an argument, and `{context.name}` for a value of the invoke's."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass

from hotplug.types.base import Json, as_text
from hotplug.types.errors import InvalidArguments, ToolError

CONTEXT = "context."
_PLACEHOLDER = re.compile(r"(?<!\$)\{([A-Za-z_][\w.-]*)\}")
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")


class _Absent(Exception):
    """An optional argument was not given."""


def placeholders(template: Json) -> Iterator[str]:
    if isinstance(template, str):
        yield from _PLACEHOLDER.findall(template)
    elif isinstance(template, dict | list):
        items = template.values() if isinstance(template, dict) else template
        for item in items:
            yield from placeholders(item)


@dataclass(frozen=True)
class Values:
    """What one call fills in. A template is read once, so a value that looks like a placeholder stays as it is."""

    declared: Collection[str]
    arguments: Mapping[str, Json]
    context: Json

    def text(self, template: str, spell: Callable[[str, str], str] = lambda name, text: text) -> str:
        """`spell` is given each placeholder's name and value, and escapes or refuses the value."""
        try:
            return self._text(template, spell)
        except _Absent as absent:
            raise InvalidArguments(f"Invalid arguments. {absent} needs a value.") from None

    def fields(self, templates: Mapping[str, Json]) -> dict[str, Json]:
        """A lone placeholder keeps its value's type. A field whose argument was not given is left out."""
        return self._each(templates, self._json)

    def headers(self, templates: Mapping[str, str]) -> dict[str, str]:
        return self._each(templates, lambda template: self._text(template, _in_header))

    @staticmethod
    def _each(templates: Mapping[str, Json], fill: Callable[[Json], Json]) -> dict[str, Json]:
        filled = {}
        for key, template in templates.items():
            try:
                filled[key] = fill(template)
            except _Absent:
                continue
        return filled

    def _json(self, template: Json) -> Json:
        if isinstance(template, dict):
            return self.fields(template)
        if isinstance(template, list):
            return [self._json(item) for item in template]
        if not isinstance(template, str):
            return template
        if (lone := _PLACEHOLDER.fullmatch(template)) and self._knows(lone[1]):
            return self._value(lone[1])
        return self._text(template, lambda name, text: text)

    def _text(self, template: str, spell: Callable[[str, str], str]) -> str:
        return _PLACEHOLDER.sub(
            lambda found: spell(found[1], as_text(self._value(found[1]))) if self._knows(found[1]) else found[0],
            template,
        )

    def _knows(self, name: str) -> bool:
        """An entry with an unknown name is refused, so one seen here came with a resolved secret."""
        return name.startswith(CONTEXT) or name in self.declared

    def _value(self, name: str) -> Json:
        if not name.startswith(CONTEXT):
            if self.arguments.get(name) is None:
                raise _Absent(name)
            return self.arguments[name]
        value = self.context
        for key in name.removeprefix(CONTEXT).split("."):
            value = value.get(key) if isinstance(value, dict) else None
        if value is None:
            raise ToolError(f"The invoke has no {name}, which this tool needs. Nothing was sent.")
        return value


def _in_header(name: str, text: str) -> str:
    if _CONTROL.search(text):
        raise InvalidArguments(f"Invalid arguments. {name} cannot hold a line break or another control character.")
    return text
