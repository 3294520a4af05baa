"""Packs a Python file, and the local modules that it imports, into a bundle named by its content."""

import ast
import os
import re
from collections.abc import Iterator
from functools import cached_property
from hashlib import sha256
from importlib.util import decode_source
from itertools import takewhile
from pathlib import Path

from hotplug.data.base import Record
from hotplug.data.errors import InvalidManifest, suggest

_MAKES_NAMES = re.compile(r"import \*|\b(__getattr__|globals|locals|vars|setattr|exec)\(")


class Bundle(Record):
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


def split_target(target: str) -> tuple[str, str]:
    """`tools.py:add` is a file and a name in it; `package.module:add` is installed code."""
    place, _, name = target.rpartition(":")
    if not place or not all(part.isidentifier() for part in name.split(".")):
        raise InvalidManifest(f"{target!r} is not a target. Write 'file.py:name' or 'package.module:name'.")
    return place, name


def is_file_target(target: object) -> bool:
    return isinstance(target, str) and target.rpartition(":")[0].endswith(".py")


def pack(main: Path, folder: Path, limit: int, read: set[Path]) -> Bundle:
    """The bundle for a file that a manifest in `folder` names. Each file that it tries is added to `read`."""
    main = Path(os.path.normpath(main))
    packages = list(takewhile(Path.is_file, (above / "__init__.py" for above in main.parents)))
    roots = list(dict.fromkeys([packages[-1].parent.parent if packages else main.parent, folder]))
    sources: dict[Path, str] = {}
    pending, size = [*packages, main], 0
    while pending:
        if (file := pending.pop()) not in sources:
            read.add(file)
            sources[file], tree = _parse(file, limit - size)
            size += len(sources[file])
            pending.extend(found for found in _imports(tree, file, [*roots, main.parent]) if found.is_file())
    top = Path(os.path.commonpath([*roots, *(file.parent for file in sources)]))
    return Bundle(
        main=main.relative_to(top).as_posix(),
        roots=tuple(root.relative_to(top).as_posix() for root in roots),
        files={file.relative_to(top).as_posix(): sources[file] for file in sorted(sources)},
    )


def _parse(file: Path, room: int) -> tuple[str, ast.Module]:
    try:
        if file.stat().st_size > room:
            raise InvalidManifest(f"With {file.name}, the code is over max_bundle_bytes. Install it as a package.")
        source = decode_source(file.read_bytes())
        return source, ast.parse(source, file.name)
    except OSError as error:
        raise InvalidManifest(f"Cannot read {file}: {error.strerror}. Paths are relative to the manifest.") from None
    except SyntaxError as error:
        raise InvalidManifest(f"{file.name}, line {error.lineno or 1}: {error.msg}.") from None
    except ValueError as error:
        raise InvalidManifest(f"{file.name} is not UTF-8 text ({error}). Save it as UTF-8.") from None


def _imports(tree: ast.Module, file: Path, roots: list[Path]) -> Iterator[Path]:
    """Every file that an import statement, at any depth, could mean."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names, folders = [alias.name for alias in node.names], roots
        elif isinstance(node, ast.ImportFrom):
            names = [f"{node.module or ''}.{alias.name}" for alias in node.names]
            folders = list(file.parents[node.level - 1 : node.level]) if node.level else roots
            yield from (folder / "__init__.py" for folder in folders if node.level)
        else:
            continue
        for name in names:
            for folder in folders:
                for part in filter(None, name.split(".")):
                    yield folder / f"{part}.py"
                    folder = folder / part
                    yield folder / "__init__.py"
