"""Finds the values, words and lines of code in which two versions of some entries differ."""

import asyncio
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from difflib import SequenceMatcher
from typing import Literal, NamedTuple

from hotplug.code.bundles import FetchBundle
from hotplug.types.base import Json
from hotplug.types.edits import Action, Edits, FileEdit, ValueEdit, Words
from hotplug.types.errors import NotFound
from hotplug.types.revisions import CODE, PINS, RELOADED, Difference, HistoryEntry, RevisionInfo, same

CONTEXT_LINES = 3
MAX_COMPARISONS = 2_000_000
"""Finding the shortest edit takes quadratic time. Above this, a faster and coarser way is used."""
MAX_COARSE_COMPARISONS = 400_000_000
"""Above this, all between the first and the last difference is shown as replaced."""

_UNSET = object()
_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_WORD = re.compile(r"\w+\s*|\W\s*")
_NO_NEWLINE = "\\ No newline at end of file"


async def edits_of(differences: Sequence[Difference], fetch: FetchBundle, new_code: Collection[str] = ()) -> Edits:
    """Those of the entries that are replaced. The files of the bundles in `new_code` are shown too."""
    old_code: list[str | None] = []
    changed_code: list[str | None] = [*new_code]
    for each in differences:
        if each.before is not None and each.after is not None and each.before.get(CODE) != each.after.get(CODE):
            old_code.append(each.before.get(CODE))
            changed_code.append(each.after.get(CODE))
    if not new_code and all(each.action != "replaced" for each in differences):
        return Edits()
    old_files: dict[str, bytes] = {}
    new_files: dict[str, bytes] = {}
    with suppress(NotFound):  # NATS has lost the code. The entries can still be compared.
        # Both or neither: with one side missing, every file would look added or removed.
        old_files, new_files = await _files(old_code, fetch), await _files(changed_code, fetch)

    def compare() -> Edits:
        values: list[ValueEdit] = []
        for each in differences:
            if each.action == "replaced":
                values += _value_edits(each.component, (), _written(each.before), _written(each.after))
        return Edits(values=tuple(values), files=tuple(_file_edits(old_files, new_files)))

    return await asyncio.to_thread(compare)


async def with_edits(revision: RevisionInfo, fetch: FetchBundle) -> HistoryEntry:
    return HistoryEntry(**dict(revision), edits=await edits_of(revision.candidate or revision.differences, fetch))


# Values


def _written(entry: Json) -> Json:
    """Without the keys that stand for code, which is compared file by file."""
    return {key: value for key, value in entry.items() if key not in (CODE, PINS, RELOADED)}


def _value_edits(component: str, path: tuple[str | int, ...], old: Json, new: Json) -> Iterator[ValueEdit]:
    if same(old, new):
        return
    are_mappings = isinstance(old, dict) and isinstance(new, dict)
    is_only_reordered = are_mappings and old == new and list(old) != list(new)
    if are_mappings and not (path and is_only_reordered):
        for key in old | new:
            yield from _value_edits(component, (*path, key), old.get(key, _UNSET), new.get(key, _UNSET))
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, (old_item, new_item) in enumerate(zip(old, new, strict=True)):
            yield from _value_edits(component, (*path, index), old_item, new_item)
    elif old is _UNSET:
        yield ValueEdit(component=component, path=path, action="added", after=new)
    elif new is _UNSET:
        yield ValueEdit(component=component, path=path, action="removed", before=old)
    else:
        words = tuple(_word_edits(old, new)) if _is_prose(old, new) else ()
        yield ValueEdit(component=component, path=path, action="replaced", before=old, after=new, words=words)


def _is_prose(old: Json, new: Json) -> bool:
    return isinstance(old, str) and isinstance(new, str) and bool(re.search(r"\s|\w{80}|。", old + new))


def _word_edits(old: str, new: str) -> Iterator[Words]:
    """Lines are matched first, so that the words of a long prompt are only compared where it has changed."""
    stretches: list[tuple[Literal["kept", "added", "removed"], list[str]]] = []

    def add(action: Literal["kept", "added", "removed"], parts: Sequence[str]) -> None:
        if stretches and stretches[-1][0] == action:
            stretches[-1][1].extend(parts)
        elif parts:
            stretches.append((action, list(parts)))

    for lines in _blocks(_LINE.findall(old), _LINE.findall(new)):
        if lines.is_same:
            add("kept", lines.old)
            continue
        for words in _blocks(_WORD.findall("".join(lines.old)), _WORD.findall("".join(lines.new))):
            if words.is_same:
                add("kept", words.old)
                continue
            removed, added, space = _without_shared_space("".join(words.old), "".join(words.new))
            add("removed", [removed] if removed else [])
            add("added", [added] if added else [])
            add("kept", [space] if space else [])
    return (Words(action=action, text="".join(parts)) for action, parts in stretches)


def _without_shared_space(old: str, new: str) -> tuple[str, str, str]:
    """The two texts without the white space that both end with, and that space."""
    space = old[len(old.rstrip()) :]
    if new.endswith(space):
        return old.removesuffix(space), new.removesuffix(space), space
    return old, new, ""


# Files


async def _files(digests: Iterable[str | None], fetch: FetchBundle) -> dict[str, bytes]:
    files: dict[str, bytes] = {}
    for digest in dict.fromkeys(filter(None, digests)):
        files |= (await fetch(digest)).contents()
    return files


def _file_edits(old_files: dict[str, bytes], new_files: dict[str, bytes]) -> Iterator[FileEdit]:
    for path in sorted(old_files | new_files):
        old = old_files.get(path)
        new = new_files.get(path)
        if old == new:
            continue
        action: Action = "replaced"
        if old is None:
            action = "added"
        elif new is None:
            action = "removed"
        lines: tuple[str, ...] = ()
        if not _is_hidden(path):
            with suppress(UnicodeDecodeError):
                old_lines = _LINE.findall((old or b"").decode())
                new_lines = _LINE.findall((new or b"").decode())
                lines = tuple(_hunks(old_lines, new_lines))
        yield FileEdit(path=path, action=action, lines=lines)


def _is_hidden(path: str) -> bool:
    """Such a file, like `.env`, may hold secrets."""
    return any(part.startswith(".") and part != ".." for part in path.split("/"))


def _hunks(old: list[str], new: list[str]) -> Iterator[str]:
    marked: list[str] = []
    for block in _blocks(old, new):
        if block.is_same:
            marked += [f" {line}" for line in block.old]
        else:
            marked += [f"-{line}" for line in block.old] + [f"+{line}" for line in block.new]
    old_lines = new_lines = done = 0
    for start, end in _around_changes(marked):
        old_lines += start - done  # The lines between two hunks are on both sides.
        new_lines += start - done
        hunk = marked[start:end]
        old_count = sum(line[0] != "+" for line in hunk)
        new_count = sum(line[0] != "-" for line in hunk)
        yield f"@@ -{old_lines + bool(old_count)},{old_count} +{new_lines + bool(new_count)},{new_count} @@"
        for line in hunk:
            yield line.removesuffix("\n")
            if not line.endswith("\n"):
                yield _NO_NEWLINE
        old_lines += old_count
        new_lines += new_count
        done = end


def _around_changes(marked: list[str]) -> list[tuple[int, int]]:
    """The start and end of each hunk."""
    spans: list[tuple[int, int]] = []
    for index, line in enumerate(marked):
        if line[0] != " ":
            start = max(index - CONTEXT_LINES, 0)
            if spans and start <= spans[-1][1]:
                start = spans.pop()[0]
            spans.append((start, index + CONTEXT_LINES + 1))
    return spans


# Matching


class _Block(NamedTuple):
    """Lines or words that correspond to each other."""

    old: list[str]
    new: list[str]

    @property
    def is_same(self) -> bool:
        return self.old == self.new


def _blocks(old: list[str], new: list[str]) -> Iterator[_Block]:
    """`difflib`, with a bound on its time."""
    start = _shared_length(old, new)
    end = _shared_length(old[start:][::-1], new[start:][::-1])
    old_middle = old[start : len(old) - end]
    new_middle = new[start : len(new) - end]
    yield _Block(old[:start], new[:start])
    comparisons = len(old_middle) * len(new_middle)
    if comparisons > MAX_COARSE_COMPARISONS:
        yield _Block(old_middle, new_middle)
    else:
        matcher = SequenceMatcher(None, old_middle, new_middle, autojunk=comparisons > MAX_COMPARISONS)
        for _, old_start, old_end, new_start, new_end in matcher.get_opcodes():
            yield _Block(old_middle[old_start:old_end], new_middle[new_start:new_end])
    yield _Block(old[len(old) - end :], new[len(new) - end :])


def _shared_length(old: list[str], new: list[str]) -> int:
    """How many items both start with."""
    differing = (index for index, (left, right) in enumerate(zip(old, new, strict=False)) if left != right)
    return next(differing, min(len(old), len(new)))
