"""Imports each bundle under a package name of its own, so that old and new code run side by side."""

import asyncio
import builtins
import linecache
import logging
import sys
import typing
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial, reduce
from importlib import import_module, util
from importlib.machinery import ModuleSpec
from itertools import count
from pathlib import PurePosixPath
from types import ModuleType
from typing import Any

from hotplug.code.bundles import Bundle, FetchBundle, split_target
from hotplug.extensions.lifecycle import Pool
from hotplug.types.errors import ChangeRefused, suggest

PREFIX = "hotplug_code_"
_SERIAL = count(1)


class _Finder:
    """One for all bundles: taking a finder out of `sys.meta_path` would make an import in another thread skip one."""

    packages: "dict[str, _Package]" = {}

    @classmethod
    def find_spec(cls, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        package = cls.packages.get(name.partition(".")[0])
        return package.spec(name) if package else None


class _Package:
    """The loader of one bundle's modules, which can be imported inside `with`."""

    def __init__(self, bundle: Bundle) -> None:
        self.name = f"{PREFIX}{next(_SERIAL)}"
        self.main = self._module(bundle.main)
        self._bundle = bundle
        self._files = {self._module(path): path for path in bundle.files}
        self._folders = {self._module(str(folder)) for path in bundle.files for folder in PurePosixPath(path).parents}

    def _module(self, path: str) -> str:
        parts = PurePosixPath(path.removesuffix(".py")).parts
        return ".".join([self.name, *(part.replace(".", "_") for part in parts if part != "__init__")])

    def spec(self, name: str) -> ModuleSpec | None:
        if name not in self._files and name not in self._folders:
            return None
        return ModuleSpec(name, self, is_package=name in self._folders)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        if path := self._files.get(module.__name__):
            source, module.__file__ = self._bundle.files[path], f"{self.name}/{path}"
            linecache.cache[module.__file__] = (len(source), None, source.splitlines(keepends=True), module.__file__)
            module.__dict__["__builtins__"] = vars(builtins) | {"__import__": partial(self._import, module.__name__)}
            exec(compile(source, module.__file__, "exec", dont_inherit=True), module.__dict__)

    def _import(
        self,
        importer: str,
        name: str,
        globals: Mapping[str, object] | None = None,
        locals: Any = None,
        fromlist: Any = (),
        level: int = 0,
    ) -> ModuleType:
        """`import helpers` means this bundle's `helpers`, where it has one."""
        top = name.partition(".")[0]
        if level or (root := self._root_of(top, importer)) is None:
            return builtins.__import__(name, globals, locals, fromlist, level)
        module = builtins.__import__(f"{root}.{name}", fromlist=fromlist)
        return module if fromlist else sys.modules[f"{root}.{top}"]

    def _root_of(self, top: str, importer: str) -> str | None:
        """An installed package wins over a plain folder, a neighbour in a package, and the importing file itself."""
        for folder in (*self._bundle.roots, str(PurePosixPath(self._bundle.main).parent)):
            local = f"{self._module(folder)}.{top}"
            if local in self._files or local in self._folders:
                is_self = local == importer and local not in self._folders
                if (local in self._files and folder in self._bundle.roots and not is_self) or not _installed(top):
                    return self._module(folder)
        return None

    def __enter__(self) -> "_Package":
        if _Finder not in sys.meta_path:
            sys.meta_path.append(_Finder)
        _Finder.packages[self.name] = self
        return self

    def __exit__(self, *exc_info: object) -> None:
        del _Finder.packages[self.name]
        for module in (*self._files, *self._folders):
            sys.modules.pop(module, None)
            logging.root.manager.loggerDict.pop(module, None)
        for path in self._bundle.files:
            linecache.cache.pop(f"{self.name}/{path}", None)
        for clear in getattr(typing, "_cleanups", ()):  # A cached `Optional[Order]` would keep all of Order's module.
            clear()


def _installed(name: str) -> bool:
    return bool(getattr(util.find_spec(name), "origin", None))


class Importer:
    """A bundle stays imported while any component built from it is alive."""

    def __init__(self, fetch: FetchBundle, *, plain: bool = False) -> None:
        """`plain` is for a worker that will only ever load one `code_version`."""
        self._plain = plain
        self._fetch = fetch
        self._modules = Pool()

    @asynccontextmanager
    async def __call__(self, code: str | None, target: str) -> AsyncIterator[Any]:
        place, name = split_target(target)
        async with self._modules.using(place, (code or place).encode(), partial(self._load, code, place)) as module:
            yield _attribute(module, place, name)

    async def _load(self, code: str | None, place: str, closing: AsyncExitStack) -> ModuleType:
        if code is not None:
            place = closing.enter_context(_Package(await self._fetch(code.partition(".")[0]))).main
        return await asyncio.to_thread(import_module, place)


def _attribute(module: object, place: str, name: str) -> Any:
    try:
        return reduce(getattr, name.split("."), module)
    except AttributeError:
        public = (found for found in vars(module) if not found.startswith("_"))
        raise ChangeRefused(f"{place} defines no {name!r}. {suggest(name, public)}") from None
