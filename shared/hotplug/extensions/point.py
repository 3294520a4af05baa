"""Named instances of one kind, replaceable while they are in use."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

from hotplug.data.errors import ComponentInUse, ComponentNotFound, DuplicateComponent, suggest
from hotplug.data.ids import check_name

T = TypeVar("T")


class Holds:
    """Who holds what, across the points of one facade.

    A holder holds a whole view, not each instance in it, so taking a hold costs the same however much is registered.
    """

    def __init__(self) -> None:
        self.version = 0
        """Rises with every change to any of the points."""
        self._views: dict[frozenset[int], int] = {}
        self._released = asyncio.Event()

    @contextmanager
    def holding(self, view: frozenset[int]) -> Iterator[None]:
        self._views[view] = self._views.get(view, 0) + 1
        try:
            yield
        finally:
            self._views[view] -= 1
            if not self._views[view]:
                del self._views[view]
                self._released.set()

    def held(self, instance: object) -> bool:
        return any(id(instance) in view for view in self._views)

    async def drained(self, instance: object) -> None:
        while self.held(instance):
            self._released.clear()
            await self._released.wait()


class ExtensionPoint(Generic[T]):
    """A swap reaches the next `get`. Whoever has the old instance keeps it, and nothing is closed here."""

    def __init__(self, kind: str = "extension", holds: Holds | None = None) -> None:
        self.kind = kind
        self._holds = holds or Holds()
        self._entries: dict[str, T] = {}

    def register(self, name: str, instance: T) -> None:
        if name in self._entries:
            raise DuplicateComponent(f"{self.kind}:{name} is already registered. Use register_or_replace to swap it.")
        self.register_or_replace(name, instance)

    def register_or_replace(self, name: str, instance: T) -> T | None:
        """Returns the instance that it replaced, if any."""
        old = self._entries.get(check_name(name))
        self._entries[name] = instance
        self._holds.version += 1
        return old

    def replace(self, name: str, instance: T) -> T:
        """Returns the old instance, whose `drained` can be awaited."""
        old = self.get(name)
        self.register_or_replace(name, instance)
        return old

    def unregister(self, name: str, *, force: bool = False) -> T:
        """Refused while the instance is held, unless `force`: its holders then keep it, as after `replace`."""
        if not force and self._holds.held(self.get(name)):
            raise ComponentInUse(f"{self.kind}:{name} is still held. Await drained() first, or replace it instead.")
        old = self.get(name)
        del self._entries[name]
        self._holds.version += 1
        return old

    def get(self, name: str) -> T:
        try:
            return self._entries[name]
        except KeyError:
            raise ComponentNotFound(
                f"No {self.kind} named {name[:80]!r} is registered. {suggest(name, self._entries)}"
            ) from None

    def names(self) -> list[str]:
        return sorted(self._entries)

    def items(self) -> list[tuple[str, T]]:
        """Names and instances, sorted by name."""
        return [(name, self._entries[name]) for name in self.names()]

    @contextmanager
    def hold(self, name: str) -> Iterator[T]:
        """The current instance, which counts as in use until the block ends."""
        instance = self.get(name)
        with self._holds.holding(frozenset([id(instance)])):
            yield instance

    async def drained(self, instance: T) -> None:
        """Returns once nobody holds `instance`."""
        await self._holds.drained(instance)

    def __contains__(self, name: str) -> bool:
        return name in self._entries

    def __len__(self) -> int:
        return len(self._entries)
