"""Draws what a change does: its entries, the words of its prompts and the lines of its code."""

from collections.abc import Iterator, Sequence
from textwrap import indent

from rich.text import Text

from hotplug.types.base import Json, encode
from hotplug.types.edits import Edits, FileEdit, ValueEdit, Words
from hotplug.types.revisions import CODE, PINS, RELOADED, Difference
from hotplug.types.specs import Entry
from hotplug_cli.output import plain

CONTEXT = 40
"""How many characters of a prompt are shown on each side of an edit, unless it is shown whole."""
INDENT = "    "
_MARKS = {"added": ("+", "green"), "replaced": ("~", "yellow"), "removed": ("-", "red")}
_WORD_MARKS = {"added": ("{+", "+}", "green"), "removed": ("[-", "-]", "red"), "kept": ("", "", "")}
_LINE_STYLES = {"+": "green", "-": "red", "@": "cyan"}


def draw_differences(differences: Sequence[Difference], edits: Edits, *, whole: bool = False) -> Iterator[Text]:
    """Every edit is shown. With `whole`, so are the text around it, new entries, and files that come or go."""
    values: dict[str, list[ValueEdit]] = {}
    for edit in edits.values:
        values.setdefault(edit.component, []).append(edit)
    packages: dict[str, None] = {}
    for difference in differences:
        mark, style = _MARKS[difference.action]
        yield plain(f"{mark} {difference.component}", style)
        for edit in values.get(difference.component, ()):
            yield _value(edit, whole)
        if difference.before is not None and difference.after is not None:
            yield from (plain(INDENT + note) for note in _notes(difference, edits))
            packages |= dict.fromkeys(_package_edits(difference.before, difference.after))
        elif whole and difference.after:
            yield from _new_entry(difference.after)
    if packages:
        yield plain("~ packages", "yellow")
        yield from map(_line, packages)
    for file in edits.files:
        yield from _file(file, whole)


def _notes(difference: Difference, edits: Edits) -> Iterator[str]:
    keys = difference.keys
    if CODE in keys and not edits.files:
        yield "its code is packed with other files"
    if RELOADED in keys and RELOADED in (difference.after or {}):
        yield "built again"


def _new_entry(entry: Entry) -> Iterator[Text]:
    for key, value in entry.items():
        if isinstance(value, str) and "\n" in value:
            yield plain(f"{INDENT}{key}:\n{indent(value.rstrip(), 2 * INDENT)}")
        elif key not in (CODE, PINS):
            yield plain(f"{INDENT}{key}: {_as_json(value)}")


def _value(edit: ValueEdit, whole: bool) -> Text:
    label = f"{INDENT}{'.'.join(map(str, edit.path))}: "
    if edit.words:
        return Text.assemble(plain(label), *_words(edit.words, whole))
    old = "(unset)" if edit.action == "added" else _as_json(edit.before)
    new = "(unset)" if edit.action == "removed" else _as_json(edit.after)
    return plain(f"{label}{old} → {new}")


def _words(words: Sequence[Words], whole: bool) -> Iterator[Text]:
    for index, each in enumerate(words):
        text = each.text
        is_last = index == len(words) - 1
        if each.action == "kept" and not whole and len(text) > 2 * CONTEXT:
            text = f"{text[:CONTEXT] if index else ''}…{'' if is_last else text[-CONTEXT:]}"
        if each.action == "kept" and is_last:
            text = text.rstrip()
        opening, closing, style = _WORD_MARKS[each.action]
        yield plain(opening + text.replace("\n", f"\n{2 * INDENT}") + closing, style)


def _package_edits(before: Entry, after: Entry) -> Iterator[str]:
    old, new = (set(entry.get(PINS, {}).get("versions", ())) for entry in (before, after))
    yield from (f"- {version}" for version in sorted(old - new))
    yield from (f"+ {version}" for version in sorted(new - old))


def _file(file: FileEdit, whole: bool) -> Iterator[Text]:
    mark, style = _MARKS[file.action]
    yield plain(f"{mark} {file.path}", style)
    if whole or file.action == "replaced":
        yield from map(_line, file.lines)


def _line(line: str) -> Text:
    return plain(INDENT + line, _LINE_STYLES.get(line[0], ""))


def _as_json(value: Json) -> str:
    return encode(value).decode()
