"""Imports each bundle under a package name of its own, so that old and new code run side by side."""

import asyncio
import builtins
import linecache
import sys
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import reduce
from importlib import import_module
from importlib.machinery import ModuleSpec
from itertools import count
from pathlib import PurePosixPath
from types import ModuleType
from typing import Any

from hotplug.data.errors import ChangeRefused, suggest
from hotplug.registry.bundles import Bundle, split_target

_SERIAL = count(1)


def _dotted(path: str) -> list[str]:
    return [part.replace(".", "_") for part in PurePosixPath(path.removesuffix(".py")).parts if part != "__init__"]


class _Package:
    """The finder and loader of one bundle's modules."""

    def __init__(self, bundle: Bundle) -> None:
        self.name = f"hotplug_code_{next(_SERIAL)}"
        self.main = self._module(bundle.main)
        self._bundle = bundle
        self._roots = [self._module(root) for root in bundle.roots]
        self._files = {self._module(path): path for path in bundle.files}
        self._folders = {self._module(str(folder)) for path in bundle.files for folder in PurePosixPath(path).parents}

    def _module(self, path: str) -> str:
        return ".".join([self.name, *_dotted(path)])

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in self._files and name not in self._folders:
            return None
        return ModuleSpec(name, self, is_package=name in self._folders)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        if path := self._files.get(module.__name__):
            source, module.__file__ = self._bundle.files[path], f"{self.name}/{path}"
            linecache.cache[module.__file__] = (len(source), None, source.splitlines(keepends=True), module.__file__)
            module.__dict__["__builtins__"] = vars(builtins) | {"__import__": self._import}
            exec(compile(source, module.__file__, "exec", dont_inherit=True), module.__dict__)

    def _import(
        self,
        name: str,
        globals: Mapping[str, object] | None = None,
        locals: Any = None,
        fromlist: Any = (),
        level: int = 0,
    ) -> ModuleType:
        """`import helpers` means this bundle's `helpers`, where it has one."""
        top = name.partition(".")[0]
        for root in () if level else self._roots:
            local = f"{root}.{top}"
            if local in self._files or local in self._folders:
                module = builtins.__import__(f"{root}.{name}", fromlist=fromlist)
                return module if fromlist else sys.modules[local]
        return builtins.__import__(name, globals, locals, fromlist, level)

    def load(self) -> None:
        sys.meta_path.append(self)

    def unload(self) -> None:
        sys.meta_path.remove(self)
        for module in (*self._files, *self._folders):
            sys.modules.pop(module, None)
        for path in self._bundle.files:
            linecache.cache.pop(f"{self.name}/{path}", None)


class Importer:
    """A bundle stays imported while any component built from it is alive."""

    def __init__(self, fetch: Callable[[str], Awaitable[Bundle]]) -> None:
        self._fetch = fetch
        self._packages: dict[str, asyncio.Task[_Package]] = {}
        self._users: Counter[str] = Counter()

    @asynccontextmanager
    async def __call__(self, digest: str | None, target: str) -> AsyncIterator[Any]:
        place, name = split_target(target)
        if digest is None:
            yield _attribute(await asyncio.to_thread(import_module, place), place, name)
            return
        if digest not in self._packages:
            self._packages[digest] = asyncio.create_task(self._load(digest))
        self._users[digest] += 1
        try:
            package = await asyncio.shield(self._packages[digest])
            yield _attribute(await asyncio.to_thread(import_module, package.main), place, name)
        finally:
            self._release(digest)

    async def _load(self, digest: str) -> _Package:
        package = _Package(await self._fetch(digest))
        package.load()
        return package

    def _release(self, digest: str) -> None:
        self._users[digest] -= 1
        if not self._users[digest]:
            del self._users[digest]
            loading = self._packages.pop(digest)
            if not loading.cancel() and not loading.cancelled() and not loading.exception():
                loading.result().unload()


def _attribute(module: ModuleType, place: str, name: str) -> Any:
    try:
        return reduce(getattr, name.split("."), module)
    except AttributeError:
        public = (found for found in vars(module) if not found.startswith("_"))
        raise ChangeRefused(f"{place} defines no {name!r}. {suggest(name, public)}") from None
