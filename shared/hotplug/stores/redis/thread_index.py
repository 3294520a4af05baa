"""The lists of threads in Redis: a hash of their entries, and a sorted set of cursors for each filter."""

import asyncio
from datetime import UTC, datetime, timedelta

import msgspec

from hotplug.stores.redis.keys import Keys
from hotplug.stores.redis.link import Link
from hotplug.types.messages import ThreadEntry
from hotplug.types.runs import thread_digest
from hotplug.types.threads import ListThreads, cursor_of

_TIME_DIGITS = 17
_EPOCH = datetime.fromtimestamp(0, UTC)


class _Names(msgspec.Struct, array_like=True, omit_defaults=True):
    """What an entry has besides its time."""

    thread_id: str
    tenant: str | None = None
    user: str | None = None


class ThreadIndex:
    """A cursor is a time and the digest of a thread's key. Under that digest, the hash has the time and the names."""

    def __init__(self, link: Link, keys: Keys) -> None:
        self._link = link
        self._keys = keys

    def add(self, entry: ThreadEntry) -> asyncio.Future[None]:
        """Joins the pipeline at once. It changes nothing if the thread has a later entry."""
        time, digest = cursor_of(entry).split(":")
        names = msgspec.json.encode(_Names(entry.thread_id, entry.tenant, entry.user))
        return self._link.run("list_thread", self._keys_of(entry), digest, time, names)

    async def get(self, thread: str) -> ThreadEntry | None:
        stored = await self._link.call("HGET", self._keys.thread_entries(), thread_digest(thread))
        return _entry_in(stored) if stored else None

    async def remove(self, entry: ThreadEntry) -> bool:
        """False if the thread's entry is another by now."""
        time, digest = cursor_of(entry).split(":")
        return bool(await self._link.run("unlist_thread", self._keys_of(entry), digest, time, past_limit=True))

    async def remove_thread(self, thread: str) -> None:
        while (entry := await self.get(thread)) and not await self.remove(entry):
            pass

    async def page(self, request: ListThreads) -> list[ThreadEntry]:
        keys = (self._keys.thread_entries(), self._list(request.tenant, request.user))
        upper = f"({request.after}" if request.after else "+"
        return list(map(_entry_in, await self._link.run("read_threads", keys, upper, request.limit, past_limit=True)))

    def _list(self, tenant: str | None, user: str | None) -> str:
        return self._keys.thread_list(tenant or "", user or "")

    def _keys_of(self, entry: ThreadEntry) -> tuple[str, ...]:
        """The hash, and the list of each filter that matches the entry."""
        lists = {self._list(tenant, user) for tenant in (None, entry.tenant) for user in (None, entry.user)}
        return self._keys.thread_entries(), *lists


def _entry_in(stored: bytes) -> ThreadEntry:
    time = stored[:_TIME_DIGITS]
    rest = stored[_TIME_DIGITS:]
    if rest.startswith(b":"):  # An earlier form: the whole cursor, and the whole entry.
        return ThreadEntry.model_validate_json(rest[rest.index(b"{") :])
    names = msgspec.json.decode(rest, type=_Names)
    updated = _EPOCH + timedelta(microseconds=int(time))
    return ThreadEntry(thread_id=names.thread_id, tenant=names.tenant, user=names.user, updated=updated)
