"""Finds and reads the files to ingest, and gives each a name that does not depend on how its path was typed."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from hotplug.types.errors import InvalidRequest, LimitExceeded, NotFound

MARKDOWN = (".md", ".markdown", ".mdx")
TEXT = (*MARKDOWN, ".txt", ".text", ".rst")
MAX_FILE_BYTES = 32 * 2**20


@dataclass
class Listing:
    files: dict[str, Path] = field(default_factory=dict)
    """By source."""
    folders: dict[str, Path] = field(default_factory=dict)
    """By the start of their files' sources."""
    ignored: list[str] = field(default_factory=list)

    def add(self, path: Path) -> None:
        """A file is taken whatever its suffix. A folder gives its text files, but for hidden ones."""
        if not path.exists():
            raise NotFound(f"There is no file or folder {_printable(path)}. Nothing was ingested.")
        if not path.is_dir():
            path = path.parent.resolve() / path.name
            self.files[source_of(path)] = path
            return
        path = path.resolve()
        self.folders[source_of(path).rstrip("/") + "/"] = path
        for file in _walk(path):
            if file.suffix.lower() in TEXT:
                self.files[source_of(file)] = file
            else:
                self.ignored.append(source_of(file))

    def deleted(self, sources: Iterable[str]) -> list[str]:
        """Those that came from one of the folders, and are no longer there."""
        return [
            source
            for source in sources
            if source not in self.files
            and any(
                source.startswith(start) and not (folder / source.removeprefix(start)).exists()
                for start, folder in self.folders.items()
            )
        ]


def _walk(top: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise InvalidRequest(f"Cannot list {_printable(error.filename)}: {error.strerror}. Nothing was ingested.")

    for folder, inner, names in os.walk(top, onerror=refuse):
        inner[:] = sorted(name for name in inner if not name.startswith(".") and name != "node_modules")
        yield from (Path(folder, name) for name in sorted(names) if not name.startswith("."))


def source_of(path: Path) -> str:
    """In a Git repository, `<its folder>/docs/faq.md`, the same in every checkout. Elsewhere the absolute path."""
    root = next((folder for folder in (path, *path.parents) if os.path.lexists(folder / ".git")), None)
    return _printable(path.relative_to(root.parent) if root else path)


def _printable(path: str | Path) -> str:
    return os.fsencode(path).decode(errors="backslashreplace")


def read_text(path: Path) -> str:
    try:
        if not path.is_file():
            raise InvalidRequest("It is not a regular file, or is a link to nothing.")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise LimitExceeded(f"It is over {MAX_FILE_BYTES >> 20} MiB. Split it.")
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InvalidRequest(f"It is not UTF-8 text (at byte {error.start}). Save it as UTF-8.") from None
    except OSError as error:
        raise InvalidRequest(f"It cannot be read: {error.strerror}.") from None
    if "\0" in text:
        raise InvalidRequest("It holds NUL bytes, so it is not UTF-8 text. Save it as UTF-8.")
    return text
