"""Named instances of one kind, replaceable while they are in use."""

from collections.abc import Iterable
from typing import Any, Generic, TypeVar

from hotplug.support.refcount import RefCount
from hotplug.types.errors import ComponentInUse, ComponentNotFound, DuplicateComponent, suggest
from hotplug.types.ids import check_name

T = TypeVar("T")


class Holds:
    """What the extension points of one facade share: which of their instances are in use."""

    def __init__(self) -> None:
        self.version = 0
        """Rises with every change to any of the points."""
        self.taken: set[Hold[Any]] = set()
        self.revision_users = RefCount()
        """The counter of the live revision. A registry keeps a revision's instances open until it falls to zero."""


class Hold(Generic[T]):
    """Marks instances as in use while anyone is inside `with`. Entering costs the same however many they are."""

    def __init__(self, holds: Holds, value: T, instances: Iterable[object]) -> None:
        self.ids = frozenset(map(id, instances))
        self.users = RefCount()
        self._revision_users = holds.revision_users
        self._taken = holds.taken
        self._value = value

    def __enter__(self) -> T:
        if self.users.count == 0:
            self._taken.add(self)
            self._revision_users.acquire()
        self.users.acquire()
        return self._value

    def __exit__(self, *exc_info: object) -> None:
        self.users.release()
        if self.users.count == 0:
            self._taken.remove(self)
            self._revision_users.release()


class ExtensionPoint(Generic[T]):
    """The named instances of one kind, such as the tools.

    A swap reaches the next `get`. Whoever has the old instance keeps it, and nothing is closed here.
    """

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
        if not force and self._holds_on(self.get(name)):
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

    def hold(self, name: str) -> Hold[T]:
        """`with point.hold(name) as instance`: the current instance, which counts as in use until the block ends."""
        instance = self.get(name)
        return Hold(self._holds, instance, [instance])

    def _holds_on(self, instance: T) -> list[Hold[Any]]:
        return [hold for hold in self._holds.taken if id(instance) in hold.ids]

    async def drained(self, instance: T) -> None:
        """Returns once nobody holds `instance`."""
        while holds := self._holds_on(instance):
            await holds[0].users.wait_until_unused()

    def __contains__(self, name: str) -> bool:
        return name in self._entries

    def __len__(self) -> int:
        return len(self._entries)
