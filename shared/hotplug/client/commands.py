"""The ways to change a registry: the same in process and through a `Client`."""

import getpass
import os
import socket
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from typing import Any

from hotplug.code.bundles import Bundle
from hotplug.manifest.export import Export
from hotplug.manifest.manifest import Manifest, ManifestLike
from hotplug.registry.diff import DiffRequest
from hotplug.types.base import Json
from hotplug.types.errors import InvalidRequest, NotFound
from hotplug.types.ids import POINTS, SECTION_OF
from hotplug.types.parsing import read
from hotplug.types.revisions import Applied, Change, Diff
from hotplug.types.rollouts import Auto, RolloutReport
from hotplug.types.specs import Descriptor


class Commands(ABC):
    """The base of `Registry` and `Client`. Each command is one `Change`, which a subclass carries out."""

    @abstractmethod
    async def change(self, change: Change, bundles: Mapping[str, Bundle] = {}) -> Applied:
        """Makes one change, whole or not at all. `bundles` is the code that its entries name."""

    @abstractmethod
    async def components(self, kind: str | None = None) -> list[Descriptor]:
        """Sorted by id."""

    @abstractmethod
    async def export(self, revision: int | None = None) -> Export:
        """A revision as a manifest, with its files. By default the live one."""

    @abstractmethod
    async def _diff(self, request: DiffRequest) -> Diff: ...

    async def diff(self, manifest: ManifestLike, *, prune: bool = False) -> Diff:
        """What `apply` would change. It runs none of the manifest's code, and stores nothing."""
        return await Manifest.of(manifest).compare(self._diff, prune=prune)

    async def populated_categories(self) -> int:
        """How many of the 13 extension points have an entry."""
        return len({SECTION_OF[each.kind] for each in await self.components()}.intersection(POINTS))

    def _entry(self, component: str, given: Any) -> Any:
        """The manifest entry for what was passed to `register`. In process that may be any Python object."""
        return given

    def progress_inbox(self, on_progress: Callable[[str], object]) -> AbstractAsyncContextManager[str | None]:
        """A `Change.progress_to` whose lines go to `on_progress`. In process nothing is installed, so there is none."""
        return nullcontext()

    async def apply(
        self,
        manifest: ManifestLike,
        *,
        prune: bool = False,
        dry_run: bool = False,
        abandon_data: bool = False,
        force: bool = False,
        canary: float | None = None,
        auto: bool | Auto | Mapping[str, Json] = False,
        message: str | None = None,
        on_progress: Callable[[str], object] | None = None,
    ) -> Applied:
        """Adds or replaces every entry of a manifest: a file's path, its sections as a mapping, or a `Manifest`.

        In a list of paths, later files override earlier ones. A `dry_run` runs the manifest's code on every replica.
        With `canary`, it becomes a candidate for that percentage of new runs. With `auto` too, that share then grows
        by itself; `auto={"runs": 200, "time": "5m"}` says what each step waits for.
        `on_progress` is given a line of text as the manifest's requirements are resolved and installed.
        """
        progress = self.progress_inbox(on_progress) if on_progress else nullcontext()
        async with progress as inbox:
            return await Manifest.of(manifest).send(
                self.change,
                prune=prune,
                dry_run=dry_run,
                abandon_data=abandon_data,
                force=force,
                canary=canary_of(canary, auto),
                message=message,
                progress_to=inbox,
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
        self,
        revision: int | None = None,
        *,
        abandon_data: bool = False,
        force: bool = False,
        message: str | None = None,
    ) -> Applied:
        """Commits the entries of an earlier revision as a new one; by default those from before the last change."""
        if revision is not None and revision < 0:
            raise NotFound(f"There is no revision {revision}. See `hotplug history`.")
        target = -1 if revision is None else revision
        fields = {"rollback": target, "abandon_data": abandon_data, "force": force, "message": message}
        return await self.change(read(Change, fields))

    @abstractmethod
    async def rollout(self) -> RolloutReport:
        """The latest rollout, with its two revisions side by side. Raises `NotFound` if there has been none."""

    async def promote(
        self, percent: float | None = None, *, force: bool = False, message: str | None = None
    ) -> Applied:
        """Gives the candidate that percentage of new runs; or, without one, makes it the live revision."""
        step = {"action": "promote", "percent": percent}
        return await self.change(read(Change, {"step": step, "force": force, "message": message}))

    async def abort(self, *, message: str | None = None) -> Applied:
        """Withdraws the candidate. Its runs in flight end on it."""
        return await self.change(read(Change, {"step": {"action": "abort"}, "message": message}))

    async def lock(self) -> Applied:
        return await self.change(Change(locked=True))

    async def unlock(self) -> Applied:
        return await self.change(Change(locked=False))

    def _one(self, component: str, entry: Any, options: Mapping[str, Json]) -> Manifest:
        manifest = Manifest()
        manifest.add(component, self._entry(component, entry), **options)
        return manifest


def canary_of(percent: float | None, auto: bool | Auto | Mapping[str, Json]) -> dict[str, Json] | None:
    """The `canary` of a change, not yet validated."""
    if percent is None:
        if auto is not False:
            raise InvalidRequest("`auto` widens a canary, and there is none. Give its first share, as in --canary 5.")
        return None
    if isinstance(auto, bool):
        return {"percent": percent, "auto": Auto() if auto else None}
    return {"percent": percent, "auto": auto}


def signed(change: Change) -> Change:
    """With an author: its own, or else `HOTPLUG_AUTHOR`, or else the user and the machine."""
    author = change.author or os.environ.get("HOTPLUG_AUTHOR")
    if not author:
        author = socket.gethostname()
        with suppress(KeyError, OSError):  # A container's user may have no name.
            author = f"{getpass.getuser()}@{author}"
    return change.replace(author=author[:256])
