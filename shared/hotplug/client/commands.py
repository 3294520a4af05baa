"""The ways to change a registry: the same in process and through a `Client`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager, nullcontext
from os import PathLike
from typing import Any

from hotplug.code.bundles import Bundle
from hotplug.manifest.manifest import Manifest
from hotplug.types.base import Json
from hotplug.types.errors import NotFound
from hotplug.types.ids import POINTS, SECTION_OF
from hotplug.types.revisions import Applied, Change
from hotplug.types.specs import Descriptor


class Commands(ABC):
    """The base of `Registry` and `Client`. Each command is one `Change`, which a subclass carries out."""

    @abstractmethod
    async def change(self, change: Change, bundles: Mapping[str, Bundle] = {}) -> Applied:
        """Makes one change, whole or not at all. `bundles` is the code that its entries name."""

    @abstractmethod
    async def components(self, kind: str | None = None) -> list[Descriptor]:
        """Sorted by id."""

    async def populated_categories(self) -> int:
        """How many of the 13 extension points have an entry."""
        return len({SECTION_OF[each.kind] for each in await self.components()}.intersection(POINTS))

    def _entry(self, component: str, given: Any) -> Any:
        return given

    def progress_inbox(self, on_progress: Callable[[str], object]) -> AbstractAsyncContextManager[str | None]:
        """A `Change.progress_to` whose lines go to `on_progress`. In process nothing is installed, so there is none."""
        return nullcontext()

    async def apply(
        self,
        manifest: Manifest | Mapping[str, Any] | str | PathLike[str],
        *,
        prune: bool = False,
        dry_run: bool = False,
        abandon_data: bool = False,
        force: bool = False,
        on_progress: Callable[[str], object] | None = None,
    ) -> Applied:
        """Adds or replaces every entry of a manifest: a file's path, its sections as a mapping, or a `Manifest`.

        `on_progress` is given a line of text as the manifest's requirements are resolved and installed.
        """
        async with self.progress_inbox(on_progress) if on_progress else nullcontext() as inbox:
            return await Manifest.of(manifest).send(
                self.change, prune=prune, dry_run=dry_run, abandon_data=abandon_data, force=force, progress_to=inbox
            )

    async def register(self, component: str, entry: Any, **options: Json) -> Applied:
        """Adds a component, such as `tool:search`. A duplicate is an error."""
        return await self._one(component, entry, options).send(self.change, expect="absent")

    async def replace(self, component: str, entry: Any, *, abandon_data: bool = False, **options: Json) -> Applied:
        """Swaps a component. A missing one is an error."""
        return await self._one(component, entry, options).send(self.change, expect="present", abandon_data=abandon_data)

    async def remove(self, *components: str, abandon_data: bool = False, force: bool = False) -> Applied:
        return await self.change(Change(remove=components, abandon_data=abandon_data, force=force))

    async def reload(self, *components: str, abandon_data: bool = False, force: bool = False) -> Applied:
        """Builds components again from the same entries, to pick up a rotated secret file."""
        return await self.change(Change(reload=components, abandon_data=abandon_data, force=force))

    async def rollback(
        self, revision: int | None = None, *, abandon_data: bool = False, force: bool = False
    ) -> Applied:
        """Commits the entries of an earlier revision as a new one; by default those from before the last change."""
        if revision is not None and revision < 0:
            raise NotFound(f"There is no revision {revision}. See `hotplug history`.")
        target = -1 if revision is None else revision
        return await self.change(Change(rollback=target, abandon_data=abandon_data, force=force))

    async def lock(self) -> Applied:
        return await self.change(Change(locked=True))

    async def unlock(self) -> Applied:
        return await self.change(Change(locked=False))

    def _one(self, component: str, entry: Any, options: Mapping[str, Json]) -> Manifest:
        manifest = Manifest()
        manifest.add(component, self._entry(component, entry), **options)
        return manifest
