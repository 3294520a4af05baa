"""Reads a manifest's YAML into plain data, and remembers the line of every key."""

import re
from codecs import BOM_UTF8
from collections.abc import Callable

import yaml

from hotplug.support.gc_pause import in_bulk
from hotplug.types.base import MAX_DEPTH, Json, decode
from hotplug.types.errors import DuplicateComponent, InvalidManifest, Problem
from hotplug.types.parsing import KeyPath

MAX_VALUES = 2_000_000
"""Anchors that refer to each other can expand without bound."""

_PLAIN = re.compile(
    r"(?P<null>|~|null|Null|NULL)|(?P<bool>true|True|TRUE|false|False|FALSE)|(?P<int>-?(?:0|[1-9][0-9]{0,30}))"
    r"|(?P<float>-?(?:0|[1-9][0-9]*)?(?:\.[0-9]+|(?<=[0-9])(?=[eE]))(?:[eE][-+]?[0-9]+)?)"
)
"""JSON's scalars and no others: `no`, `2024-01-01`, `007` and `1:30` stay text."""
_CONVERT: dict[str | None, Callable[[str], Json]] = {
    "null": lambda _: None,
    "bool": lambda text: text.lower() == "true",
    "int": int,
    "float": float,
}
_ESCAPES = re.compile(rb"\\\\|(\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2})", re.IGNORECASE)


_Children = dict[str | int, tuple[yaml.Node, yaml.Node]]
"""By key or index: the node that marks the place, and the value."""


class Source:
    """A manifest file as plain data in `value`, with the `problems` found in reading it and the line of each key."""

    def __init__(self, data: bytes) -> None:
        self._lines: dict[KeyPath, dict[str | int, int]] = {}
        self._values = 0
        self.spellings: dict[KeyPath, str] = {}
        """How each number, boolean and null was spelt, for the places that want text."""
        self.problems: list[Problem] = []
        with in_bulk():
            self.value = self._parse(data)

    def _parse(self, data: bytes) -> Json:
        try:
            root = yaml.compose(_as_yaml(data), yaml.CBaseLoader)
        except yaml.YAMLError as error:
            self.problems.append(_syntax_problem(error, data))
            return None
        return self._read(root, ()) if root else None

    def _read(self, node: yaml.Node, path: KeyPath) -> Json:
        self._count(len(path))
        if node.tag.startswith("!"):
            self._add_problem(
                InvalidManifest.code, f"Tags such as {node.tag} are not read. For a variable: ${{NAME}}.", node
            )
        if isinstance(node, yaml.ScalarNode):
            is_quoted_or_block = bool(node.style)
            match = None if is_quoted_or_block else _PLAIN.fullmatch(node.value)
            if match is None:
                return node.value
            self.spellings[path] = node.value
            return _CONVERT[match.lastgroup](node.value)
        if isinstance(node, yaml.MappingNode):
            return self._read_children(self._pairs(node, path, 0), path)
        items: _Children = {index: (item, item) for index, item in enumerate(node.value)}
        return list(self._read_children(items, path).values())

    def _read_children(self, children: _Children, path: KeyPath) -> dict[str | int, Json]:
        self._lines[path] = {name: key.start_mark.line + 1 for name, (key, _) in children.items()}
        return {name: self._read(value, (*path, name)) for name, (_, value) in children.items()}

    def _pairs(self, node: yaml.Node, path: KeyPath, depth: int) -> _Children:
        """A mapping's pairs. Its own override those that `<<` merges in."""
        self._count(depth)
        merged: _Children = {}
        own: _Children = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                self._add_problem(InvalidManifest.code, "A key must be text. Quote a value that starts with `{`.", key)
            elif key.value == "<<":
                others = value.value if isinstance(value, yaml.SequenceNode) else [value]
                for other in reversed(others):  # The earlier ones override the later.
                    if isinstance(other, yaml.MappingNode):
                        merged |= self._pairs(other, path, depth + 1)
                    else:
                        self._add_problem(InvalidManifest.code, "`<<` merges mappings, and this is not one.", key)
            elif key.value in own:
                first = own[key.value][0].start_mark.line + 1
                code = DuplicateComponent.code if len(path) == 1 else InvalidManifest.code
                self._add_problem(code, f"The key {key.value!r} is already on line {first}. Keep one of them.", key)
            else:
                own[key.value] = key, value
        return merged | own if merged else own

    def _count(self, depth: int) -> None:
        self._values += 1
        if depth > MAX_DEPTH or self._values > MAX_VALUES:
            raise InvalidManifest("The manifest nests too deeply, or its anchors expand without end. Flatten it.")

    def _add_problem(self, code: str, message: str, node: yaml.Node) -> None:
        self.problems.append(Problem(code=code, message=message, line=node.start_mark.line + 1))

    def has(self, path: KeyPath) -> bool:
        return bool(path) and path[-1] in self._lines.get(path[:-1], {})

    def line(self, path: KeyPath) -> int | None:
        """The line of `path`, or of the nearest key above it."""
        while path:
            if self.has(path):
                return self._lines[path[:-1]][path[-1]]
            path = path[:-1]
        return None


def is_read_as_text(unquoted: str) -> bool:
    return not _PLAIN.fullmatch(unquoted)


def _as_yaml(data: bytes) -> bytes:
    """JSON is YAML, but for the pairs of escapes in which it writes a character such as an emoji."""
    if not data.removeprefix(BOM_UTF8).lstrip().startswith(b"{"):
        return data
    return _ESCAPES.sub(lambda match: decode(b'"%s"' % match[0]).encode() if match[1] else match[0], data)


def _syntax_problem(error: yaml.YAMLError, data: bytes) -> Problem:
    if not isinstance(error, yaml.MarkedYAMLError) or error.problem_mark is None:
        message = f"This is not UTF-8 text ({str(error).splitlines()[0]}). Save it as UTF-8."
        return Problem(code=InvalidManifest.code, message=message)
    number = error.problem_mark.line
    lines = data.removeprefix(BOM_UTF8).splitlines()
    line = b"".join(lines[number : number + 1])
    nearby = lines[max(0, number - 1) : number + 1]
    if re.match(rb" *\t", line):
        message = "This line is indented with a tab, which YAML forbids. Use spaces."
    elif line.startswith(b"```"):
        message = "This line is a Markdown code fence, copied along with the manifest. Delete it."
    elif any(each.lstrip().startswith(b"//") for each in nearby):
        message = "This line or the one above is a `//` comment. Start a comment with `#`."
    elif "\N{NO-BREAK SPACE}".encode() in b"".join(nearby):
        message = "This line or the one above has a no-break space, as pasted text often does. Type a plain one."
    elif re.search(rb"[{\[,].*[^\"']\$\{", line):
        message = 'Inside {…} or […], a reference needs quotes: "${NAME}".'
    else:
        found = " ".join(filter(None, (error.context, error.problem)))
        message = f"Not valid YAML: {found}. Check the indentation, and quote text that holds ': ' or starts with '*'."
    return Problem(code=InvalidManifest.code, message=message, line=number + 1)
