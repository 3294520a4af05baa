"""Gives the objects that targets name, from bundles and from installed modules."""

import asyncio
import logging
import re
import traceback
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial, reduce
from importlib import import_module
from typing import Any

from hotplug.code import cache
from hotplug.code.bundles import Bundle, FetchBundle, split_target
from hotplug.code.trees import Tree
from hotplug.extensions.lifecycle import Pool
from hotplug.types.errors import ChangeRefused, describe, path_in_code, suggest
from hotplug.types.revisions import CODE, Entries
from hotplug.types.settings import Settings

log = logging.getLogger(__name__)

_LOADED_TWICE = re.compile(r"already (defined|registered|been)|duplicate|more than once|once per process", re.I)
"""How libraries say that a table, a metric or an extension module may exist only once in a process."""


class Importer:
    """Loads the code of one process.

    By default each bundle has private names, so that old and new code run side by side, and stays imported while any
    component built from it is alive. With `plain`, the bundles of the first revision have their ordinary names, and
    stay for good. That is for a worker, which only ever loads one `code_version`.
    """

    def __init__(self, fetch: FetchBundle, settings: Settings, *, plain: bool = False) -> None:
        self._fetch = fetch
        self._settings = settings
        self._plain = plain
        self._private_trees = Pool()
        self._imports = Pool()
        self._waiting_for_names: list[str] = []
        """The digests of the bundles that may have ordinary names. Of two that clash, the earlier gets them."""
        self._naming = asyncio.Lock()
        self._plain_trees: dict[str, Tree] = {}
        self._clashes: dict[str, str] = {}
        """By digest, why a bundle could not have ordinary names."""

    def expect(self, entries: Entries) -> None:
        """The first revision decides which bundles get ordinary names, whatever order its entries are built in."""
        if self._plain and not (self._waiting_for_names or self._plain_trees or self._clashes):
            uses = Counter(entry[CODE] for entry in entries.values() if CODE in entry)
            self._waiting_for_names = [digest for digest, _ in uses.most_common()]

    @asynccontextmanager
    async def __call__(self, code: str | None, target: str) -> AsyncIterator[Any]:
        place, name = split_target(target)
        async with self._imports.using(place, f"{code} {place}".encode(), partial(self._import, code, place)) as module:
            yield _attribute(module, place, name)

    async def _import(self, code: str | None, place: str, closing: AsyncExitStack) -> object:
        if code is None:
            return await asyncio.to_thread(import_module, place)
        digest = code.partition(".")[0]
        await self._open_plain_trees()
        tree = self._plain_trees.get(digest)
        if tree is None:
            version = digest if self._plain else code  # In a worker, a reload has brought a new process already.
            private = self._private_trees.using(place, version.encode(), partial(self._open_private_tree, digest))
            tree = await closing.enter_async_context(private)
        try:
            return await tree.load(place)
        except Exception as error:
            if tree.private and _LOADED_TWICE.search(str(error)):
                raise ChangeRefused(f"{explain(error)} {self._why_loaded_twice(digest)}") from None
            raise

    async def _open_plain_trees(self) -> None:
        async with self._naming:
            while self._waiting_for_names:
                digest = self._waiting_for_names[0]
                tree = self._tree(await self._fetch(digest), private=False)
                if clash := tree.clash(list(self._plain_trees.values())):
                    log.warning("The code of %s has private module names: %s", min(tree.bundle.files), clash)
                    self._clashes[digest] = clash
                else:
                    await _open(tree)
                    self._plain_trees[digest] = tree
                self._waiting_for_names.pop(0)

    async def _open_private_tree(self, digest: str, closing: AsyncExitStack) -> Tree:
        tree = self._tree(await self._fetch(digest), private=True)
        closing.callback(tree.close)
        await _open(tree)
        return tree

    def _tree(self, bundle: Bundle, *, private: bool) -> Tree:
        return Tree(bundle, cache.process_folder(self._settings), private=private)

    def _why_loaded_twice(self, digest: str) -> str:
        if digest in self._clashes:
            return (
                f"A module may have been loaded twice, since {self._clashes[digest]}. Apply all entries that use it "
                "in one manifest, with --prune if you have deleted some, or rename it."
            )
        return (
            "A module that registers something for the whole process, such as a table or a metric, cannot be loaded "
            "twice, and in process each version of the code is loaded beside the last. Restart the process, or use a "
            "fleet (`hotplug dev`), where new code gets a new process."
        )


async def _open(tree: Tree) -> None:
    with cache.explaining_disk_errors():
        await asyncio.to_thread(tree.write)
    tree.open()


def _attribute(module: object, place: str, name: str) -> Any:
    try:
        return reduce(getattr, name.split("."), module)
    except AttributeError:
        public = (found for found in vars(module) if not found.startswith("_"))
        raise ChangeRefused(f"{place} defines no {name!r}. {suggest(name, public)}") from None


def explain(error: Exception) -> str:
    """An error of users' code as it was loaded or built, with the last of their own lines that it passed."""
    place = ""
    for frame in traceback.extract_tb(error.__traceback__):
        if path := path_in_code(frame.filename):
            place = f" (at {path}:{frame.lineno})"
    remedy = ""
    if isinstance(error, ModuleNotFoundError):
        remedy = " Install it on every replica, or list its package in the manifest's `code.requirements`."
    return f"{describe(error).removesuffix('.')}{place}.{remedy}"
