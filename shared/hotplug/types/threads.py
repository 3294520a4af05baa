"""Lists of threads: what a session store keeps for them, and what callers get."""

from datetime import UTC, datetime
from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from hotplug.types.base import Record, StrictModel
from hotplug.types.ids import OwnerName
from hotplug.types.messages import ThreadEntry, Turn
from hotplug.types.requests import PageSize
from hotplug.types.runs import RunRecord, cursor_at, thread_digest, thread_key

PREVIEW_CHARACTERS = 200


class ListThreads(StrictModel):
    """A thread matches if it has the tenant and the user that are given."""

    tenant: OwnerName | None = None
    """Only this tenant's threads."""
    user: OwnerName | None = None
    """Only this user's threads."""
    after: Annotated[str, Field(pattern=r"^[0-9]{17}:[0-9a-f]{32}$")] | None = None
    """The `next` of the page before."""
    limit: PageSize = 50


class LastMessage(Record):
    role: Literal["user", "assistant"]
    text: str
    """Its first 200 characters."""


class ThreadInfo(ThreadEntry):
    """One row of a list of threads."""

    turns: int
    last_message: LastMessage | None = None
    """The last one with any text, of the last turn."""


class ThreadPage(Record):
    threads: list[ThreadInfo]
    next: str | None = None
    """Pass this as `after` for the next page."""


class StoredThread(NamedTuple):
    """A thread as a session store lists it."""

    entry: ThreadEntry
    turns: int


def key_of(entry: ThreadEntry) -> str:
    return thread_key(entry.thread_id, entry.tenant, entry.user)


def cursor_of(entry: ThreadEntry) -> str:
    """Sorts by the time of the last turn. All have the same length, and none shows a thread's id."""
    return cursor_at(entry.updated) + thread_digest(key_of(entry))


def entry_of(record: RunRecord, now: datetime) -> ThreadEntry:
    """For the turn of a run that is on a thread."""
    assert record.thread_id
    return ThreadEntry(thread_id=record.thread_id, tenant=record.tenant, user=record.user, updated=now)


def entry_for(thread: str, turn: Turn) -> ThreadEntry | None:
    """How a turn that is put under the key `thread` has that thread listed.

    A turn of the first release does not say. Its thread had no owner, and so the key is the id.
    """
    entry = turn.thread or ThreadEntry(thread_id=thread, updated=turn.began or datetime.fromtimestamp(0, UTC))
    return entry if key_of(entry) == thread else None
