"""A change as people read it: the values, words and lines of code that differ."""

from typing import Literal, TypeAlias

from hotplug.types.base import Json, Record

Action: TypeAlias = Literal["added", "replaced", "removed"]


class Words(Record):
    """A stretch of a text. Those that were not added make up the old text, and those not removed the new one."""

    action: Literal["kept", "added", "removed"]
    text: str


class ValueEdit(Record):
    """One value of an entry that differs."""

    component: str
    path: tuple[str | int, ...]
    """The keys and indexes that lead to it."""
    action: Action
    before: Json = None
    after: Json = None
    words: tuple[Words, ...] = ()
    """For prose, such as a prompt: the whole text, with what was added and removed."""


class FileEdit(Record):
    """One file of the code that differs."""

    path: str
    """Relative to the manifest."""
    action: Action
    lines: tuple[str, ...] = ()
    """The hunks of a unified diff. There are none for a file that is not text, or whose name starts with a dot."""


class Edits(Record):
    """What differs within the entries that a change replaces, and in their code."""

    values: tuple[ValueEdit, ...] = ()
    files: tuple[FileEdit, ...] = ()
