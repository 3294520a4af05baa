"""Lists threads, each with the start of its last message."""

import asyncio
from contextlib import suppress

from hotplug.extensions.stores import ListableSessionStore, SessionStore, offers
from hotplug.types.errors import DataLoss, Unsupported
from hotplug.types.requests import MAX_PAGE_SIZE
from hotplug.types.threads import (
    PREVIEW_CHARACTERS,
    LastMessage,
    ListThreads,
    StoredThread,
    ThreadInfo,
    ThreadPage,
    cursor_of,
    key_of,
)

READ_AT_ONCE = 16
"""A turn can hold pictures, so a page's last turns are not all in memory together."""


async def list_threads(store: SessionStore, request: ListThreads) -> ThreadPage:
    """The latest first."""
    sessions = store  # The check below narrows the type of `store` to the one method.
    if not offers(store, ListableSessionStore):
        raise Unsupported(f"{type(store).__name__} cannot list threads. Give it the method of `ListableSessionStore`.")
    limit = min(request.limit, MAX_PAGE_SIZE)
    found = await store.threads(request.replace(limit=limit + 1))
    following = cursor_of(found[limit - 1].entry) if len(found) > limit else None
    return ThreadPage(threads=await _described(sessions, found[:limit]), next=following)


async def _described(store: SessionStore, threads: list[StoredThread]) -> list[ThreadInfo]:
    reading = asyncio.Semaphore(READ_AT_ONCE)

    async def describe(thread: StoredThread) -> ThreadInfo:
        async with reading:
            last_message = await _last_message(store, thread)
        return ThreadInfo(**dict(thread.entry), turns=thread.turns, last_message=last_message)

    return await asyncio.gather(*map(describe, threads))


async def _last_message(store: SessionStore, thread: StoredThread) -> LastMessage | None:
    with suppress(DataLoss):  # One lost picture must not hide the other threads.
        for turn in await store.turns(key_of(thread.entry), max(thread.turns - 1, 0), 1):
            for message in reversed(turn.messages):
                if message.role in ("user", "assistant") and message.text:
                    return LastMessage(role=message.role, text=message.text[:PREVIEW_CHARACTERS])
    return None
