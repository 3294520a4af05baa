"""`ctx.memory`: values that are kept for a user, across threads.

They are session data, under an owner that stands for the user. Each tenant also has a list of those owners, so that
forgetting the tenant finds them all.
"""

import asyncio
from dataclasses import dataclass

from hotplug.engine.scope import Scope
from hotplug.extensions.stores import ListableDataStore, SessionDataStore, offers
from hotplug.types.base import Json, decode
from hotplug.types.errors import InvalidRequest, Unsupported
from hotplug.types.runs import memories_key, memory_key


@dataclass(frozen=True)
class UserMemory:
    """See `hotplug.extensions.context.Memory`."""

    scope: Scope

    async def get(self, key: str, default: Json = None) -> Json:
        data = await self.scope.use_store(self._store.get(self._owner, key))
        return default if data is None else decode(data)

    async def all(self) -> dict[str, Json]:
        store = listable(self._store)
        owner = self._owner
        keys = await self.scope.use_store(store.names(owner))
        values = await self.scope.use_store(asyncio.gather(*(store.get(owner, key) for key in keys)))
        return {key: decode(data) for key, data in zip(keys, values, strict=True) if data is not None}

    async def set(self, key: str, value: Json) -> None:
        data = self.scope.policy.checked(value, f"The memory value {key[:80]!r}")
        owner = self._owner
        if tenant := self.scope.tree.record.tenant:
            await self.scope.use_store(self._store.put(memories_key(tenant), owner, b"true"))
        await self.scope.put_data(self._store, owner, key, data)

    async def delete(self, key: str) -> None:
        await self.scope.put_data(self._store, self._owner, key, None)

    @property
    def _store(self) -> SessionDataStore:
        return self.scope.tree.stores.session_data

    @property
    def _owner(self) -> str:
        record = self.scope.tree.record
        if record.user is None:
            raise InvalidRequest("Memory is kept for a user, and this run has none. Give the invoke a `user`.")
        return memory_key(record.tenant, record.user)


def listable(store: SessionDataStore) -> ListableDataStore:
    """The same store. Raises `Unsupported` unless it can list an owner's keys."""
    if not offers(store, ListableDataStore):
        raise Unsupported(f"{type(store).__name__} cannot list its keys. Give it the method of `ListableDataStore`.")
    return store


async def erase_memory(store: ListableDataStore, tenant: str | None, user: str | None) -> None:
    """Erases one user's memory, or with no `user` that of all the tenant's users."""
    owners = [memory_key(tenant, user)] if user else await store.names(memories_key(tenant))
    for owner in owners:
        # Key by key, since deleting the owner would take away the fences that keep a frozen replica out.
        await asyncio.gather(*(store.put(owner, key, None) for key in await store.names(owner)))
        await store.put(memories_key(tenant), owner, None)
