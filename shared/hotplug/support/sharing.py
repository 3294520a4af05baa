"""One open connection for all the users of an address."""

import asyncio
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import asynccontextmanager
from typing import Generic, Protocol, TypeVar


class Closable(Protocol):
    """An object that holds something, such as a connection, until it is closed."""

    async def aclose(self) -> None: ...


T = TypeVar("T", bound=Closable)


class Shared(Generic[T]):
    """Makes an object for the first user of some arguments in an event loop, and closes it after the last."""

    def __init__(self, make: Callable[..., T]) -> None:
        self._make = make
        self._objects: dict[Hashable, T] = {}
        self._users: dict[Hashable, int] = {}

    @asynccontextmanager
    async def using(self, *arguments: Hashable) -> AsyncIterator[T]:
        key = (asyncio.get_running_loop(), *arguments)
        if key not in self._objects:
            self._objects[key] = self._make(*arguments)
            self._users[key] = 0
        self._users[key] += 1
        try:
            yield self._objects[key]
        finally:
            self._users[key] -= 1
            if not self._users[key]:
                del self._users[key]
                await self._objects.pop(key).aclose()
