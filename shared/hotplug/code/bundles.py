"""Packs a Python file, and the local modules that it imports, into a bundle named by its content."""

import ast
import os
import re
from collections.abc import Awaitable, Callable, Iterator
from functools import cached_property, lru_cache
from hashlib import sha256
from importlib.util import decode_source
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from hotplug.types.base import Record
from hotplug.types.errors import InvalidManifest, suggest

_MAKES_NAMES = re.compile(r"import \*|\b(__getattr__|globals|locals|vars|setattr|exec)\(")


class _Import(NamedTuple):
    name: str
    level: int
    """How many dots lead it."""


class Bundle(Record):
    """A Python file with the local files that it imports. This is how code travels to the replicas."""

    main: str
    """The file that targets name."""
    roots: tuple[str, ...]
    """The folders that absolute imports search: that of the main file or of its package, then the manifest's."""
    files: dict[str, str]
    """Source text, by path below a common folder."""

    @cached_property
    def digest(self) -> str:
        return sha256(self.encode()).hexdigest()[:32]

    def check_has(self, target: str) -> None:
        """Raises if the main file cannot define the target's name, as far as that shows without running it."""
        (place, name), source = split_target(target), self.files[self.main]
        if name.partition(".")[0] not in self._words and not _MAKES_NAMES.search(source):
            defined = re.findall(r"^(?:(?:async def|def|class) |(?=\w+ = ))(\w+)", source, re.MULTILINE)
            raise InvalidManifest(f"{place} defines no {name!r}. {suggest(name, defined)}")

    @cached_property
    def _words(self) -> set[str]:
        return set(re.findall(r"\w+", self.files[self.main]))


FetchBundle = Callable[[str], Awaitable[Bundle]]
"""Gives the bundle with a digest."""


def split_target(target: str) -> tuple[str, str]:
    """`tools.py:add` is a file and a name in it; `package.module:add` is installed code."""
    place, _, name = target.rpartition(":")
    if not place or not all(part.isidentifier() for part in name.split(".")):
        raise InvalidManifest(f"{target!r} is not a target. Write 'file.py:name' or 'package.module:name'.")
    return place, name


def is_file_target(target: object) -> bool:
    return isinstance(target, str) and target.rpartition(":")[0].endswith(".py")


class Disk:
    """Where code is read from."""

    def has(self, file: Path) -> bool:
        return file.is_file()

    def size(self, file: Path) -> int:
        return file.stat().st_size

    def source(self, file: Path) -> str:
        return decode_source(file.read_bytes())


def pack(main: Path, folder: Path, limit: int, read: set[Path], disk: Disk) -> Bundle:
    """The bundle for a file that a manifest in `folder` names. Each file that it tries is added to `read`."""
    main = Path(os.path.normpath(main))
    packages = list(takewhile(disk.has, (above / "__init__.py" for above in main.parents)))
    roots = list(dict.fromkeys([packages[-1].parent.parent if packages else main.parent, folder]))
    sources: dict[Path, str] = {}
    pending, size = [*packages, main], 0
    while pending:
        if (file := pending.pop()) not in sources:
            read.add(file)
            sources[file], imports = _read(disk, file, limit - size)
            size += len(sources[file])
            pending += filter(disk.has, _candidates(imports, file, [*roots, main.parent]))
    top = Path(os.path.commonpath([*roots, *(file.parent for file in sources)]))
    return Bundle(
        main=main.relative_to(top).as_posix(),
        roots=tuple(root.relative_to(top).as_posix() for root in roots),
        files={file.relative_to(top).as_posix(): sources[file] for file in sorted(sources)},
    )


def _read(disk: Disk, file: Path, room: int) -> tuple[str, frozenset[_Import]]:
    try:
        if disk.size(file) > room:
            raise InvalidManifest(f"With {file.name}, the code is over max_bundle_bytes. Install it as a package.")
        source = disk.source(file)
        return source, _imports_in(source)
    except OSError as error:
        raise InvalidManifest(f"Cannot read {file}: {error.strerror}. Paths are relative to the manifest.") from None
    except SyntaxError as error:
        remedy = " Save it as UTF-8." if "encoding" in error.msg else ""
        raise InvalidManifest(f"{file.name}, line {error.lineno or 1}: {error.msg}.{remedy}") from None
    except (RecursionError, MemoryError):
        raise InvalidManifest(f"{file.name} nests too deeply for Python to parse.") from None
    except ValueError as error:
        raise InvalidManifest(f"{file.name} is not UTF-8 text ({error}). Save it as UTF-8.") from None


@lru_cache(maxsize=256)
def _imports_in(source: str) -> frozenset[_Import]:
    """At any depth. From one apply to the next most files are the same, and are not parsed again."""
    found: set[_Import] = set()
    nodes: list[ast.AST] = [ast.parse(source)]
    for node in nodes:
        if isinstance(node, ast.Import):
            found.update(_Import(alias.name, 0) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            found.update(_Import(f"{node.module or ''}.{alias.name}", node.level) for alias in node.names)
        else:
            nodes += (child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.expr | ast.arguments))
    return frozenset(found)


def _candidates(imports: frozenset[_Import], file: Path, roots: list[Path]) -> Iterator[Path]:
    """Every file that the imports could mean."""
    for name, level in imports:
        for folder in file.parents[level - 1 : level] if level else set(roots):
            if level:
                yield folder / "__init__.py"
            for part in filter(None, name.split(".")):
                yield folder / f"{part}.py"
                folder = folder / part
                yield folder / "__init__.py"
