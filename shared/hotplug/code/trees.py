"""A bundle as real files on disk, with a name in Python for each of its modules.

With ordinary names, `shop/tools.py` is `shop.tools`. With private names it is `hotplug_code_1.shop.tools`, so that
several versions of it can be loaded at once.
"""

import asyncio
import builtins
import linecache
import logging
import re
import shutil
import sys
import tokenize
import typing
from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property, partial
from importlib import import_module
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from io import BytesIO
from itertools import count
from pathlib import Path, PurePosixPath
from types import ModuleType
from typing import Any

from hotplug.code.bundles import Bundle, TargetFile
from hotplug.code.packing import imports_in
from hotplug.types.errors import CODE_PREFIX

TOP = PurePosixPath(".")

_SERIAL = count(1)
_RELATIVE_IMPORT = re.compile(r"\bfrom\s+(\.+)[\w.]*\s+import\b")


class Tree:
    """The files and modules of one bundle. They can be imported between `open` and `close`."""

    def __init__(self, bundle: Bundle, parent: Path, *, private: bool) -> None:
        self.bundle = bundle
        self.private = private
        self.folder = parent / f"{CODE_PREFIX}{next(_SERIAL)}"
        self.files = {self.name_of(path): path for path in sorted(bundle.files, key=_packages_last)}
        """Each module's file, by the module's name."""
        folders = {str(folder) for path in bundle.files for folder in PurePosixPath(path).parents}
        self.packages = {self.name_of(folder): folder for folder in folders}
        """Each package's folder, whether or not it has an `__init__.py`."""
        self.packages.pop("", None)
        self._reached_from = {path: target for target in bundle.targets.values() for path in target.reaches}
        self._loading = asyncio.Lock()

    # Names

    def name_of(self, path: str) -> str:
        """The module or package at a path. With ordinary names, a folder that names start from is ''."""
        location = PurePosixPath(path.removesuffix(".py"))
        base = next(base for base in self._bases if location.is_relative_to(base))
        parts = [part.replace(".", "_") for part in location.relative_to(base).parts if part != "__init__"]
        return ".".join([self.folder.name, *parts] if self.private else parts)

    @cached_property
    def _bases(self) -> list[PurePosixPath]:
        """The folders that names start from, deepest first. `src` is one if it holds a target's package."""
        if self.private:
            return [TOP]
        bases = {TOP}
        for target in self.bundle.targets.values():
            root = PurePosixPath(target.roots[0])
            file = PurePosixPath(target.path)
            if root not in bases and root != file.parent and not self._is_imported(root.parts[0]):
                bases.add(root)
        return sorted(bases, key=lambda base: len(base.parts), reverse=True)

    def _is_imported(self, name: str) -> bool:
        sources = (source for source in self.bundle.files.values() if re.search(rf"\b{re.escape(name)}\b", source))
        return any(each.name.partition(".")[0] == name for source in sources for each in imports_in(source))

    def clash(self, others: Sequence["Tree"]) -> str | None:
        """Why it cannot have ordinary names beside the other trees and what is installed. None if it can."""
        for name in sorted({name.partition(".")[0] for name in self.files}):
            if not name:
                return "its top folder has an `__init__.py`"
            if _is_installed(name):
                return f"`{name}` is also the name of an installed module"
        if len(self.files) < len(self.bundle.files):
            return "two of its files would have the same module name"
        for other in others:
            shared = self.files.keys() & {*other.files, *other.packages}
            shared |= self.packages.keys() & other.files.keys()
            if shared:
                return f"entries from another manifest, or from an earlier apply, have their own `{min(shared)}`"
        for name, path in self.files.items():
            depth = name.count(".") + (name in self.packages)
            if any(len(dots) > depth for dots in _RELATIVE_IMPORT.findall(self.bundle.files[path])):
                return f"{path} has a relative import from outside its package"
        return None

    # Files

    def write(self) -> None:
        sources = {path: _encoded(source) for path, source in self.bundle.files.items()}
        for path, data in (self.bundle.data | sources).items():
            (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / path).write_bytes(data)

    def open(self) -> None:
        _Finder.add(self)
        if not self.private:  # For a child of `multiprocessing`, which is handed the path but not the finder.
            roots = [*map(str, self._bases), *(root for each in self.bundle.targets.values() for root in each.roots)]
            sys.path += [str(self.folder / root) for root in dict.fromkeys(roots)]

    def close(self) -> None:
        """Lets go of a tree with private names. One with ordinary names stays until its process ends."""
        for name in {*self.files, *self.packages}:
            _Finder.trees.pop(name, None)
            sys.modules.pop(name, None)
            logging.root.manager.loggerDict.pop(name, None)
        for path in self.bundle.files:
            linecache.cache.pop(str(self.folder / path), None)
        for folder in self.packages.values():
            sys.path_importer_cache.pop(str(self.folder / folder), None)
        for clear in getattr(typing, "_cleanups", ()):  # A cached `Optional[Order]` would keep all of Order's module.
            clear()
        shutil.rmtree(self.folder, ignore_errors=True)

    # Imports

    async def load(self, place: str) -> ModuleType:
        """Imports a target's file. One at a time, since threads that meet in an import cycle see half-made modules."""
        async with self._loading:
            return await asyncio.to_thread(import_module, self.name_of(self.bundle.path_of(place)))

    def spec(self, name: str) -> ModuleSpec | None:
        locations = [str(self.folder / self.packages[name])] if name in self.packages else None
        if name not in self.files:
            spec = ModuleSpec(name, None)
            spec.submodule_search_locations = locations
            return spec
        path = self.files[name]
        loader = _Loader(name, str(self.folder / path))
        target = self._reached_from[path]
        if self.private or any(self.name_of(folder) for folder in _searched(target)):
            loader.import_function = partial(_import, cache(partial(self._local, name, target)))
        return spec_from_file_location(name, loader.path, loader=loader, submodule_search_locations=locations)

    def _local(self, importer: str, target: TargetFile, name: str) -> str | None:
        """The tree's own module that `import name` means, if any.

        An installed package wins over a plain folder, a neighbour in a package, and the importing file itself.
        """
        for folder in _searched(target):
            local = f"{self.name_of(folder)}.{name}".removeprefix(".")
            if local not in self.files and local not in self.packages:
                continue
            is_itself = local == importer and local not in self.packages
            comes_first = local in self.files and folder in target.roots and not is_itself
            if comes_first or not _is_installed(name):
                return local
        return None


def _import(
    find_local: Callable[[str], str | None],
    name: str,
    globals: Mapping[str, object] | None = None,
    locals: Any = None,
    fromlist: Any = (),
    level: int = 0,
) -> ModuleType:
    """A module's `__import__`. A file that is reached under two names, `db` and `shop.db`, is one module."""
    first, dot, rest = name.partition(".")
    local = None if level else find_local(first)
    if local is None:
        return builtins.__import__(name, globals, locals, fromlist, level)
    module = builtins.__import__(f"{local}{dot}{rest}", fromlist=fromlist)
    return module if fromlist else sys.modules[local]


class _Loader(SourceFileLoader):
    """Loads one of a tree's modules."""

    import_function: Any = None
    """What the module's `import` statements call, where Python's own would not find the tree's modules."""

    def exec_module(self, module: ModuleType) -> None:
        if self.import_function:
            vars(module)["__builtins__"] = vars(builtins) | {"__import__": self.import_function}
        super().exec_module(module)


class _Finder:
    """One for all trees: taking a finder out of `sys.meta_path` would make an import in another thread skip one."""

    trees: dict[str, Tree] = {}
    """By the name of each of their modules and packages."""

    @classmethod
    def add(cls, tree: Tree) -> None:
        if cls not in sys.meta_path:
            sys.meta_path.insert(0, cls)
        cls.trees.update(dict.fromkeys([*tree.packages, *tree.files], tree))

    @classmethod
    def find_spec(cls, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        tree = cls.trees.get(name)
        return tree.spec(name) if tree else None


def _packages_last(path: str) -> bool:
    """Of `a.py` and `a/__init__.py`, Python imports the package."""
    return path.endswith("__init__.py")


def _searched(target: TargetFile) -> tuple[str, ...]:
    return *target.roots, str(PurePosixPath(target.path).parent)


def _is_installed(name: str) -> bool:
    """Whether the name means a module that no bundle brought. A folder with no `__init__.py` does not count."""
    for finder in list(sys.meta_path):
        spec = None if finder is _Finder else finder.find_spec(name, None)
        if spec:
            return spec.origin is not None and CODE_PREFIX not in spec.origin
    return False


def _encoded(source: str) -> bytes:
    """In the encoding that its first lines declare, since Python will read it that way."""
    encoding, _ = tokenize.detect_encoding(BytesIO(source.encode()).readline)
    return source.encode(encoding, errors="backslashreplace")
