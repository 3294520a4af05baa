"""Packs the files that a manifest's targets reach into bundles, without running any of them."""

import ast
import glob
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache, cached_property, lru_cache
from importlib.util import decode_source
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from hotplug.code.bundles import Bundle, TargetFile, split_target
from hotplug.types.errors import InvalidManifest, suggest

_MAKES_NAMES = re.compile(r"import \*|\b(__getattr__|globals|locals|vars|setattr|exec)\(")
_DEFINITION = re.compile(r"^(?:(?:async def|def|class) |(?=\w+ = ))(\w+)", re.MULTILINE)


class Disk:
    """Where a manifest's files are read from."""

    def has(self, file: Path) -> bool:
        return file.is_file()

    def size(self, file: Path) -> int:
        return file.stat().st_size

    def read(self, file: Path) -> bytes:
        return file.read_bytes()

    def source(self, file: Path) -> str:
        return decode_source(self.read(file))

    def matching(self, folder: Path, pattern: str) -> Iterable[Path]:
        """As in a shell, `*` and `**` skip names that start with a dot, so that `.env` travels only if it is named."""
        names = glob.iglob(pattern, root_dir=folder, recursive=True)  # noqa: PTH207
        return (folder / name for name in names if "__pycache__" not in name and (folder / name).is_file())


class MemoryDisk(Disk):
    """Some files, such as a request's, at the root of a disk that holds nothing else."""

    def __init__(self, files: Mapping[str, str]) -> None:
        self._files = {Path("/", name.lstrip("/")): source.removeprefix("\ufeff") for name, source in files.items()}

    def has(self, file: Path) -> bool:
        return file in self._files

    def size(self, file: Path) -> int:
        return len(self.source(file))

    def source(self, file: Path) -> str:
        if not self.has(file):
            raise InvalidManifest(f"The request has no file {str(file)[1:257]!r}. Send its source in `files`.")
        return self._files[file]

    def read(self, file: Path) -> bytes:
        return self.source(file).encode()

    def matching(self, folder: Path, pattern: str) -> Iterable[Path]:
        """Here `*` matches across folders too. The caller chose every file, so none can be matched by surprise."""
        whole = str(folder / pattern).replace("**/", "*")
        return [file for file in self._files if fnmatchcase(str(file), whole)]


class Import(NamedTuple):
    """A module, or a name in one, that an `import` statement mentions."""

    name: str
    level: int
    """How many dots lead it."""


@dataclass(frozen=True)
class _Module:
    """A Python file that has been read."""

    source: str
    imports: frozenset[Import]

    @cached_property
    def words(self) -> set[str]:
        return set(re.findall(r"\w+", self.source))


@dataclass(frozen=True, eq=False)
class _Target:
    """A file that an entry names, with all the local files that it reaches."""

    place: str
    file: Path
    roots: tuple[Path, ...]
    imported: dict[Path, frozenset[Path]]
    """For each module that the target reaches, the local files that the module's imports can mean."""


class Packer:
    """Collects the code of one manifest.

    Targets that share any file go into one bundle, so that the file is imported once. Targets that share nothing stay
    apart, so that an edit to one leaves the other's entries as they are.
    """

    def __init__(self, folder: Path, limit: int, disk: Disk, tried: set[Path]) -> None:
        """`folder` is the manifest's. Each file that it tries to read is added to `tried`."""
        self._folder = folder
        self._room = limit
        self._disk = disk
        self._tried = tried
        self._has = cache(disk.has)
        self._local_imports = cache(self._find_local_imports)
        self._modules: dict[Path, _Module] = {}
        self._targets: dict[str, _Target] = {}
        self._included_modules: list[Path] = []
        self._included_data: dict[Path, bytes] = {}

    def include(self, pattern: str) -> None:
        """Adds the files that a pattern matches, or that are in a folder. Call it before any target is added."""
        pattern = pattern.replace("\\", "/")
        if pattern.startswith("/"):
            raise InvalidManifest(f"Write {pattern!r} relative to the manifest.")
        matched = False
        for each in (pattern, f"{pattern.rstrip('/')}/**"):
            for file in self._disk.matching(self._folder, each):
                self._include_file(Path(os.path.normpath(file)))
                matched = True
            if matched:
                return
        raise InvalidManifest(f"No file matches {pattern!r}. Patterns are relative to the manifest.")

    def _include_file(self, file: Path) -> None:
        if file in self._included_data or file in self._modules:
            return
        if file.suffix == ".py":
            with suppress(InvalidManifest):  # What is not valid Python, such as a template of a module, is data.
                self._module(file)
                self._included_modules.append(file)
                return
        with self._reading(file):
            self._included_data[file] = self._disk.read(file)

    def add(self, target: str) -> None:
        """Adds a target's file and all that it imports. Raises if the file plainly lacks the target's name."""
        place, name = split_target(target)
        self.add_file(place)
        module = self._modules[self._targets[place].file]
        if name.partition(".")[0] not in module.words and not _MAKES_NAMES.search(module.source):
            raise InvalidManifest(f"{place} defines no {name!r}. {suggest(name, _DEFINITION.findall(module.source))}")

    def add_beside(self, target: str, first: str) -> None:
        """Adds a second target of an entry. It goes into the bundle of the first, as if that imported it."""
        self.add(target)
        imported = self._targets[split_target(target)[0]].imported
        self._targets[split_target(first)[0]].imported.update(imported)

    def add_file(self, place: str) -> None:
        if place not in self._targets:
            self._targets[place] = self._follow_imports(place)

    def _follow_imports(self, place: str) -> _Target:
        main = Path(os.path.normpath(self._folder / place.replace("\\", "/")))
        packages = list(takewhile(self._has, (above / "__init__.py" for above in main.parents)))
        own_root = packages[-1].parent.parent if packages else main.parent
        roots = tuple(dict.fromkeys([own_root, self._folder]))
        folders = frozenset([*roots, main.parent])
        imported: dict[Path, frozenset[Path]] = {}
        pending = [*self._included_modules, *packages, main]
        while pending:
            file = pending.pop()
            if file not in imported:
                imported[file] = self._local_imports(file, folders)
                pending += imported[file]
        return _Target(place, main, roots, imported)

    def _find_local_imports(self, file: Path, folders: frozenset[Path]) -> frozenset[Path]:
        return frozenset(filter(self._has, _candidates(self._module(file).imports, file, folders)))

    def _module(self, file: Path) -> _Module:
        if file not in self._modules:
            with self._reading(file):
                source = self._disk.source(file)
                self._modules[file] = _Module(source, imports_in(source))
        return self._modules[file]

    @contextmanager
    def _reading(self, file: Path) -> Iterator[None]:
        """Counts the file toward the limit, and explains what goes wrong as it is read."""
        self._tried.add(file)
        try:
            size = self._disk.size(file)
            if size > self._room:
                raise InvalidManifest(f"With {file.name}, the code is over max_bundle_bytes. Install it as a package.")
            yield
            self._room -= size
        except OSError as error:
            message = f"Cannot read {file}: {error.strerror}. Paths are relative to the manifest."
            raise InvalidManifest(message) from None
        except SyntaxError as error:
            remedy = " Save it as UTF-8." if "encoding" in error.msg else ""
            raise InvalidManifest(f"{file.name}, line {error.lineno or 1}: {error.msg}.{remedy}") from None
        except (RecursionError, MemoryError):
            raise InvalidManifest(f"{file.name} nests too deeply for Python to parse.") from None
        except ValueError as error:
            raise InvalidManifest(f"{file.name} is not UTF-8 text ({error}). Save it as UTF-8.") from None

    def bundles(self) -> list[Bundle]:
        """Each target that was added is in exactly one of them."""
        return [self._bundle(group) for group in self._groups()]

    def _groups(self) -> list[list[_Target]]:
        groups: list[_Group] = []
        for place in sorted(self._targets):
            target = self._targets[place]
            joined = _Group([target], dict(target.imported))
            apart = []
            for group in groups:
                shares_a_file = self._included_data or not group.imported.keys().isdisjoint(target.imported)
                if shares_a_file and group.agrees_with(joined):
                    joined = _Group(group.targets + joined.targets, group.imported | joined.imported)
                else:
                    apart.append(group)
            groups = [*apart, joined]
        return [group.targets for group in groups]

    def _bundle(self, targets: list[_Target]) -> Bundle:
        modules = {file for target in targets for file in target.imported}
        folders = {file.parent for file in (*modules, *self._included_data)}
        top = Path(os.path.commonpath(folders.union(*(target.roots for target in targets))))

        def relative(path: Path) -> str:
            return path.relative_to(top).as_posix()

        target_files = {}
        reached: set[Path] = set()
        for target in targets:
            target_files[target.place] = TargetFile(
                path=relative(target.file),
                roots=tuple(map(relative, target.roots)),
                reaches=tuple(sorted(map(relative, target.imported.keys() - reached))),
            )
            reached.update(target.imported)
        return Bundle(
            targets=target_files,
            files={relative(file): self._modules[file].source for file in sorted(modules)},
            data={relative(file): data for file, data in sorted(self._included_data.items())},
        )


class _Group(NamedTuple):
    """Targets that go into one bundle."""

    targets: list[_Target]
    imported: dict[Path, frozenset[Path]]

    def agrees_with(self, other: "_Group") -> bool:
        """A module cannot be shared if its `import settings` means one file here and another there."""
        shared = self.imported.keys() & other.imported.keys()
        return all(self.imported[file] == other.imported[file] for file in shared)


@lru_cache(maxsize=256)
def imports_in(source: str) -> frozenset[Import]:
    """At any depth. From one apply to the next most files are the same, and are not parsed again."""
    found: set[Import] = set()
    nodes: list[ast.AST] = [ast.parse(source)]
    for node in nodes:
        if isinstance(node, ast.Import):
            found.update(Import(alias.name, 0) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            found.update(Import(f"{node.module or ''}.{alias.name}", node.level) for alias in node.names)
        else:
            nodes += (child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.expr | ast.arguments))
    return frozenset(found)


def _candidates(imports: frozenset[Import], file: Path, roots: Collection[Path]) -> Iterator[Path]:
    """Every file that the imports could mean."""
    for name, level in imports:
        folders = file.parents[level - 1 : level] if level else roots
        for folder in folders:
            if level:
                yield folder / "__init__.py"
            for part in filter(None, name.split(".")):
                yield folder / f"{part}.py"
                folder = folder / part
                yield folder / "__init__.py"
