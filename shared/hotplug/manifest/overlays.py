"""Several manifest files as one: each later file overrides the earlier ones."""

from collections.abc import Sequence
from pathlib import Path

from hotplug.code.packing import Disk
from hotplug.manifest.source import Source
from hotplug.types.base import Json
from hotplug.types.errors import InvalidManifest, Problem
from hotplug.types.parsing import KeyPath

_ENTRY_DEPTH = 2
"""An entry is below its section and its name."""


class Overlays:
    """The files merged into one `value`, with the `problems` found in reading them and the place of each key."""

    def __init__(self, files: Sequence[Path], disk: Disk | None = None) -> None:
        self._sources = [(str(file), _read(file, disk)) for file in files]
        self.value: Json = None
        self.problems: list[Problem] = []
        self.spellings: dict[KeyPath, str] = {}
        """How each number, boolean and null was spelt."""
        for file, source in self._sources:
            self.problems += [problem.replace(file=file) for problem in source.problems]
            if source.value is not None:
                self.value = _merged(self.value, source.value, 0)
            self.spellings = {path: text for path, text in self.spellings.items() if not source.has(path)}
            self.spellings |= source.spellings

    def place(self, path: KeyPath) -> tuple[str, int | None]:
        """The last file that has `path`, or else the nearest key above it, and the line there."""
        for end in range(len(path), 0, -1):
            for file, source in reversed(self._sources):
                if source.has(path[:end]):
                    return file, source.line(path[:end])
        return self._sources[-1][0], None


def _read(file: Path, disk: Disk | None) -> Source:
    try:
        return Source(disk.read(file) if disk else file.read_bytes())
    except OSError as error:
        raise InvalidManifest(f"Cannot read {file}: {error.strerror}. `hotplug init` writes a manifest.") from None


def _merged(earlier: Json, later: Json, depth: int) -> Json:
    """Mappings merge key by key, and null removes a key. Any other value replaces the earlier one."""
    if not (isinstance(earlier, dict) and isinstance(later, dict)):
        return later
    if depth == _ENTRY_DEPTH and "type" in later and later["type"] != earlier.get("type"):
        return later  # Another type takes other keys.
    merged = dict(earlier)
    for key, value in later.items():
        if value is not None or key not in earlier:
            merged[key] = _merged(earlier.get(key), value, depth + 1)
        elif depth:  # A section whose entries are all commented out removes nothing.
            del merged[key]
    return merged
