"""Reads a manifest's YAML into plain data, and remembers the line of every key."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator

import yaml

from hotplug.data.base import Json, decode
from hotplug.data.errors import DuplicateComponent, InvalidManifest, Problem
from hotplug.data.forms import Path

MOST_VALUES = 2_000_000
"""Anchors that refer to each other can expand without bound."""
DEEPEST = 100

_PLAIN = (
    (re.compile(r"|~|null|Null|NULL"), lambda _: None),
    (re.compile(r"true|True|TRUE|false|False|FALSE"), lambda text: text.lower() == "true"),
    (re.compile(r"-?(0|[1-9][0-9]{0,30})"), int),
    (re.compile(r"-?(0|[1-9][0-9]*)?(\.[0-9]+|(?<=[0-9])(?=[eE]))([eE][-+]?[0-9]+)?"), float),
)
"""JSON's scalars and no others: `no`, `2024-01-01`, `007` and `1:30` stay text."""
_ESCAPES = re.compile(rb"\\\\|(\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2})", re.IGNORECASE)


class Source:
    def __init__(self, data: bytes) -> None:
        self.lines: dict[Path, int] = {}
        self.numerals: dict[Path, str] = {}
        """How each number and boolean was spelt, for the places that want text."""
        self.problems: list[Problem] = []
        try:
            root = yaml.compose(_as_yaml(data), yaml.CBaseLoader)
        except yaml.YAMLError as error:
            self.problems.append(_syntax_problem(error, data))
            root = None
        self.value = self._read(root, ()) if root else None

    def _read(self, node: yaml.Node, path: Path) -> Json:
        if len(path) > DEEPEST or len(self.lines) > MOST_VALUES:
            raise InvalidManifest("The manifest nests too deeply, or its anchors expand without end. Flatten it.")
        self.lines.setdefault(path, node.start_mark.line + 1)
        if node.tag.startswith("!"):
            self._fault(InvalidManifest.code, f"Tags such as {node.tag} are not read. For a variable: ${{NAME}}.", node)
        if isinstance(node, yaml.SequenceNode):
            return [self._read(item, (*path, index)) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            pairs = {key.value: (key, value) for key, value in self._pairs(node, path, depth=0)}
            self.lines.update({(*path, name): key.start_mark.line + 1 for name, (key, _) in pairs.items()})
            return {name: self._read(value, (*path, name)) for name, (_, value) in pairs.items()}
        for pattern, convert in () if getattr(node, "style", None) else _PLAIN:
            if pattern.fullmatch(node.value):
                self.numerals[path] = node.value
                return convert(node.value)
        return node.value

    def _pairs(self, node: yaml.Node, path: Path, depth: int) -> Iterator[tuple[yaml.Node, yaml.Node]]:
        """A mapping's pairs: first those that `<<` merges in, so that its own override them."""
        if not isinstance(node, yaml.MappingNode) or depth > DEEPEST:
            self._fault(InvalidManifest.code, "`<<` merges mappings, and this is not one.", node)
            return
        own: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                self._fault(InvalidManifest.code, "A key must be text. Quote a value that starts with `{`.", key)
            elif key.value == "<<":
                for merged in reversed(value.value) if isinstance(value, yaml.SequenceNode) else [value]:
                    yield from self._pairs(merged, path, depth + 1)
            elif key.value in own:
                first = own[key.value][0].start_mark.line + 1
                code = DuplicateComponent.code if len(path) == 1 else InvalidManifest.code
                self._fault(code, f"The key {key.value!r} is already on line {first}. Keep one of them.", key)
            else:
                own[key.value] = key, value
        yield from own.values()

    def _fault(self, code: str, message: str, node: yaml.Node) -> None:
        self.problems.append(Problem(code=code, message=message, line=node.start_mark.line + 1))

    def line(self, path: Path) -> int | None:
        """The line of `path`, or of the nearest key above it."""
        return next((self.lines[path[:end]] for end in range(len(path), 0, -1) if path[:end] in self.lines), None)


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
    line = b"".join(data.splitlines()[number : number + 1])
    if re.match(rb" *\t", line):
        message = "This line is indented with a tab, which YAML forbids. Use spaces."
    elif re.search(rb"[{\[,].*[^\"']\$\{", line):
        message = 'Inside {…} or […], a reference needs quotes: "${NAME}".'
    else:
        found = " ".join(filter(None, (error.context, error.problem)))
        message = f"Not valid YAML: {found}. Check the indentation, and quote text that holds ': ' or starts with '*'."
    return Problem(code=InvalidManifest.code, message=message, line=number + 1)
