"""What the stores on Redis share."""

from collections.abc import AsyncIterator, Mapping
from typing import Self
from uuid import uuid4

from hotplug.stores.large_values import LargeValues
from hotplug.stores.redis.keys import Keys
from hotplug.stores.redis.link import Link
from hotplug.types.errors import Unavailable

_IN_PLACE = LargeValues()


class RedisStore:
    """One kind of store, on a connection that it shares with the others. See `KeepsValuesApart` too."""

    def __init__(self, link: Link, keys: Keys, kind: str, *, allow_unsafe: bool = False) -> None:
        self._link = link
        self._keys = keys
        self._kind = kind
        self._allow_unsafe = allow_unsafe
        self._values = _IN_PLACE

    @property
    def link(self) -> Link:
        return self._link

    def with_large_values(self, values: LargeValues) -> Self:
        store = object.__new__(type(self))  # Each attempt does this, and `copy.copy` is slower.
        vars(store).update(vars(self), _values=values)
        return store

    async def identity(self) -> str:
        found: bytes = await self._link.run("identity", (self._keys.identity(self._kind),), str(uuid4()))
        return found.decode()

    async def _delete_fenced(self, keys: tuple[str, ...], fences: Mapping[str, int]) -> None:
        """The first key is the hash with the fences, which are attempts by field."""
        arguments: list[str | int] = []
        for field, attempt in fences.items():
            arguments += [field, attempt]
        await self._link.run("delete_fenced", keys, *arguments)

    async def _scan(self, family: str) -> AsyncIterator[str]:
        """The thread or owner of every key of a family."""
        async for key in self._link.scan(self._keys.pattern(family)):
            yield self._keys.tag_of(key)

    async def check(self) -> None:
        await self._link.check(self._keys.identity("probe"))
        if not self._allow_unsafe:
            await self._link.check_is_safe(must_persist=True)

    async def give_up_if_away(self) -> None:
        try:
            await self._link.check(self._keys.identity("probe"))
        except Unavailable as error:
            self._link.fail_waiting(error.message)
