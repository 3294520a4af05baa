"""Finds and reads the files to ingest, and gives each a name that does not depend on how its path was typed."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from hotplug.plugins.context.formats import FORMATS, can_read, check_size
from hotplug.types.errors import InvalidRequest, NotFound


@dataclass(frozen=True)
class File:
    """A file to ingest."""

    path: Path
    source: str
    root: str
    """The source of the path that was named: a folder above the file, or the file itself."""

    def read(self) -> bytes:
        try:
            if not self.path.is_file():
                raise InvalidRequest("It is not a regular file, or is a link to nothing.")
            check_size(self.path.stat().st_size)
            return self.path.read_bytes()
        except OSError as error:
            raise InvalidRequest(f"It cannot be read: {error.strerror}.") from None


@dataclass
class Listing:
    """What the paths that were named hold."""

    files: dict[str, File] = field(default_factory=dict)
    """By source."""
    folders: dict[str, Path] = field(default_factory=dict)
    """By the start of their files' sources."""
    ignored: list[str] = field(default_factory=list)
    needing_extra: int = 0
    """How many of the ignored files the `documents` extra would read."""

    def add(self, path: Path) -> None:
        """A file is taken whatever its suffix. A folder gives the files that can be read, but for hidden ones."""
        if not path.exists():
            raise NotFound(f"There is no file or folder {_printable(path)}. Nothing was ingested.")
        if path.is_dir():
            self._add_folder(path.resolve())
            return
        path = path.parent.resolve() / path.name
        source = source_of(path)
        self.files[source] = File(path, source, root=source)

    def _add_folder(self, folder: Path) -> None:
        root = source_of(folder)
        self.folders[root.rstrip("/") + "/"] = folder
        for path in _walk(folder):
            source = source_of(path)
            format = FORMATS.get(path.suffix.lower())
            if format and can_read(format):
                self.files[source] = File(path, source, root)
                continue
            self.ignored.append(source)
            if format:
                self.needing_extra += 1

    def was_deleted(self, source: str) -> bool:
        """Whether it came from one of the folders, and is no longer there."""
        return any(
            source.startswith(start) and not (folder / source.removeprefix(start)).exists()
            for start, folder in self.folders.items()
        )


def _walk(top: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise InvalidRequest(f"Cannot list {_printable(error.filename)}: {error.strerror}. Nothing was ingested.")

    for folder, inner, names in os.walk(top, onerror=refuse):
        inner[:] = sorted(name for name in inner if not name.startswith(".") and name != "node_modules")
        for name in sorted(names):
            if not name.startswith((".", "~$")):  # Word keeps a lock file, `~$name.docx`, beside an open document.
                yield Path(folder, name)


def source_of(path: Path) -> str:
    """In a Git repository, `<its folder>/docs/faq.md`, the same in every checkout. Elsewhere the absolute path."""
    root = next((folder for folder in (path, *path.parents) if os.path.lexists(folder / ".git")), None)
    return _printable(path.relative_to(root.parent) if root else path)


def _printable(path: str | Path) -> str:
    return os.fsencode(path).decode(errors="backslashreplace")
