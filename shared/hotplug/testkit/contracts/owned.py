"""The contracts of the stores whose data belongs to a thread."""

from datetime import UTC, datetime
from typing import Any

import pytest

from hotplug.extensions.stores import (
    ArtifactStore,
    BulkSessionStore,
    FencedDataStore,
    ListableSessionStore,
    RewindableSessionStore,
    SessionDataStore,
    SessionStore,
    offers,
)
from hotplug.testkit.contracts.base import FIRST, ODD_TEXT, SECOND, StoreContract
from hotplug.types.errors import Fenced
from hotplug.types.messages import Message, Opaque, ThreadEntry, ToolCall, Turn
from hotplug.types.runs import Lease
from hotplug.types.threads import ListThreads, cursor_of, key_of


def _turn(run_id: str, text: str = "") -> Turn:
    call = ToolCall(id="c", name="add", arguments={"none": None, "list": []})
    opaque = Opaque(data={"signature": None}, binding="b")
    return Turn(run_id=run_id, messages=[Message(role="assistant", content=text, tool_calls=(call,), opaque=opaque)])


class SessionStoreContract(StoreContract):
    """What a session store must do. Subclass it in your tests, with a fixture named `store`."""

    async def test_turns_come_back_whole_in_order_and_in_pages(self, store: SessionStore) -> None:
        turns = [_turn(f"r{number}") for number in range(5)]
        for turn in turns:
            await store.put(ODD_TEXT, Lease(turn.run_id, 1), turn)
        assert await store.turns(ODD_TEXT) == turns
        assert await store.turns(ODD_TEXT, 1, 2) == turns[1:3]
        assert await store.turns("other") == []

    async def test_a_resumed_turn_is_replaced_where_it_stands(self, store: SessionStore) -> None:
        await store.put("t", FIRST, _turn("r1", "paused"))
        await store.put("t", Lease("r2", 1), _turn("r2"))
        await store.put("t", SECOND, _turn("r1", "done"))
        assert await store.turns("t") == [_turn("r1", "done"), _turn("r2")]

    async def test_opening_fences_the_earlier_attempt_of_that_run_alone(self, store: SessionStore) -> None:
        await store.open("t", SECOND)
        with pytest.raises(Fenced):
            await store.put("t", FIRST, _turn("r1"))
        await store.put("t", Lease("r2", 1), _turn("r2"))
        assert await store.turns("t") == [_turn("r2")]

    async def test_a_run_id_that_is_used_again_after_its_run_expired_adds_a_turn(self, store: SessionStore) -> None:
        old = _turn("r1", "old")
        new = _turn("r1", "new")
        await store.put("t", SECOND, old)
        await store.put("t", Lease("later", 1), new)
        assert await store.turns("t") == [old, new]

    async def test_threads_are_listed_by_owner_the_latest_first_until_they_are_deleted(self, store: Any) -> None:
        session: SessionStore = store
        if not offers(store, ListableSessionStore):
            pytest.skip("The store cannot list threads.")
        owners = [(None, None), (ODD_TEXT, "ada"), (ODD_TEXT, "bob"), ("globex", "ada")]
        nobodys, adas, bobs, namesakes = (
            ThreadEntry(thread_id="t", tenant=tenant, user=user, updated=datetime(2027, 1, day, tzinfo=UTC))
            for day, (tenant, user) in enumerate(owners, 1)
        )
        later = adas.replace(updated=datetime(2027, 2, 1, tzinfo=UTC))
        for number, entry in enumerate((nobodys, later, adas, bobs, namesakes)):
            await session.put(key_of(entry), Lease(f"r{number}", 1), _turn("r").replace(thread=entry))

        assert await store.threads(ListThreads()) == [(later, 2), (namesakes, 1), (bobs, 1), (nobodys, 1)]
        assert await store.threads(ListThreads(after=cursor_of(later), limit=1)) == [(namesakes, 1)]
        assert await store.threads(ListThreads(tenant=ODD_TEXT)) == [(later, 2), (bobs, 1)]
        assert await store.threads(ListThreads(user="ada")) == [(later, 2), (namesakes, 1)]
        assert await store.threads(ListThreads(tenant=ODD_TEXT, user="ada")) == [(later, 2)]

        await session.delete(key_of(adas))
        await session.open(key_of(adas), SECOND)
        with pytest.raises(Fenced):
            await session.put(key_of(adas), FIRST, _turn("r1").replace(thread=later))
        assert await store.threads(ListThreads(tenant=ODD_TEXT)) == [(bobs, 1)]

    async def test_truncate_drops_the_later_turns_and_keeps_their_fences(self, store: Any) -> None:
        session: SessionStore = store
        if not offers(store, RewindableSessionStore):
            pytest.skip("The store cannot be rewound.")
        for lease in (Lease("r0", 1), SECOND, Lease("r2", 1)):
            await session.put("t", lease, _turn(lease.run_id))
        for count in (5, 1, 1):
            await store.truncate("t", count)
        with pytest.raises(Fenced):
            await session.put("t", FIRST, _turn("r1"))
        await session.put("t", Lease("r3", 1), _turn("r3"))
        await session.put("t", Lease("r0", 2), _turn("r0", "resumed"))
        assert await session.turns("t") == [_turn("r0", "resumed"), _turn("r3")]
        await store.truncate("t", 0)
        assert await session.turns("t") == []

    async def test_put_many_keeps_the_order_and_can_be_repeated(self, store: Any) -> None:
        session: SessionStore = store
        if not offers(store, BulkSessionStore):
            pytest.skip("The store takes one turn at a time.")
        turns = {Lease(run_id, 1): _turn(run_id) for run_id in ("r9", "r1", "r5", "r2")}
        await store.put_many("t", dict(list(turns.items())[:2]))
        await store.put_many("t", turns)
        assert await session.turns("t") == list(turns.values())
        await session.open("t", SECOND)
        with pytest.raises(Fenced):
            await store.put_many("t", {FIRST: _turn("r1", "late")})
        assert await session.turns("t") == list(turns.values())

    async def test_delete_removes_one_thread(self, store: SessionStore) -> None:
        for thread_id in ("t", "t2"):
            await store.put(thread_id, FIRST, _turn("r1"))
        await store.delete("t")
        assert (await store.turns("t"), await store.turns("t2")) == ([], [_turn("r1")])


class _OwnedContract(StoreContract):
    async def test_values_are_replaced_and_kept_apart_by_owner(self, store: SessionDataStore | ArtifactStore) -> None:
        await store.put(ODD_TEXT, ODD_TEXT, b"old")
        await store.put(ODD_TEXT, ODD_TEXT, b"\xff\x00")
        await store.put("other", "empty", b"")
        assert await store.get(ODD_TEXT, ODD_TEXT) == b"\xff\x00"
        assert (await store.get("other", "empty"), await store.get("other", ODD_TEXT)) == (b"", None)

    async def test_delete_removes_all_of_one_owner(self, store: SessionDataStore | ArtifactStore) -> None:
        for owner in ("thread:t", "thread:t2"):
            await store.put(owner, "a", b"1")
        await store.delete("thread:t")
        assert (await store.get("thread:t", "a"), await store.get("thread:t2", "a")) == (None, b"1")


class SessionDataStoreContract(_OwnedContract):
    """The tests that a session data store must pass."""

    async def test_none_removes_a_key(self, store: SessionDataStore) -> None:
        await store.put("owner", "a", b"1")
        await store.put("owner", "a", None)
        assert await store.get("owner", "a") is None


class ArtifactStoreContract(_OwnedContract):
    """The tests that an artifact store must pass."""

    async def test_names_are_listed_once_and_sorted(self, store: ArtifactStore) -> None:
        for name in ("b", ODD_TEXT, "b"):
            await store.put("owner", name, b"1")
        assert (await store.names("owner"), await store.names("other")) == ([ODD_TEXT, "b"], [])

    async def test_it_holds_megabytes(self, store: ArtifactStore) -> None:
        data = bytes(range(256)) * 12_000
        await store.put("owner", "large", data)
        assert await store.get("owner", "large") == data


class FencedDataStoreContract:
    """For a session data store or an artifact store that also has the methods of `FencedDataStore`."""

    async def test_a_fence_refuses_the_earlier_attempt_of_that_run_alone(self, store: Any) -> None:
        await store.put_fenced(ODD_TEXT, FIRST, "a", b"first")
        await store.fence(ODD_TEXT, SECOND)
        with pytest.raises(Fenced):
            await store.put_fenced(ODD_TEXT, FIRST, "a", b"stale")
        assert await store.get(ODD_TEXT, "a") == b"first"
        for lease in (SECOND, Lease("r2", 1)):
            await store.put_fenced(ODD_TEXT, lease, "a", lease.run_id.encode())
            assert await store.get(ODD_TEXT, "a") == lease.run_id.encode()

    async def test_a_fence_can_be_repeated_but_not_lowered(self, store: FencedDataStore) -> None:
        await store.fence("owner", SECOND)
        await store.fence("owner", SECOND)
        with pytest.raises(Fenced):
            await store.fence("owner", FIRST)

    async def test_delete_removes_the_fences(self, store: Any) -> None:
        await store.fence("owner", SECOND)
        await store.delete("owner")
        await store.put_fenced("owner", FIRST, "a", b"1")
        assert await store.get("owner", "a") == b"1"
