"""Copying between stores, without a fleet."""

from datetime import UTC, datetime
from secrets import token_hex
from unittest.mock import AsyncMock

import pytest

from hotplug import Manifest, Registry
from hotplug.extensions.stores import Passage
from hotplug.stores.memory import MemorySessionStore
from hotplug.stores.migration.copying import Copier
from hotplug.stores.migration.movers import MOVERS, SessionMover, Surroundings
from hotplug.testkit.contracts.base import ODD_TEXT
from hotplug.types.errors import DataLoss, Fenced, Unsupported
from hotplug.types.events import Batch
from hotplug.types.ids import Position
from hotplug.types.messages import Message, Turn
from hotplug.types.runs import Invoke, Lease, RunRecord, ScheduleState, Tombstone
from hotplug.types.steps import Execution
from tests.harness.servers import needs_pgvector

NOW = datetime(2027, 1, 1, tzinfo=UTC)
RUN = RunRecord(
    run_id="r", root_run_id="r", component="agent:a", created=NOW, updated=NOW, attempt=2, version=9, thread_id=ODD_TEXT
).replace(invoke=Invoke(input="hi"), output={"a": 1})
CHILD = RUN.replace(run_id="c", parent_run_id="r", invoke=None)
GONE = RunRecord(run_id="gone", root_run_id="gone", created=NOW, updated=NOW, tombstone=Tombstone(erased=True))
LEASE = Lease("r", 2)
CALL = Execution(key="/call", run_id="r", call_id="c", tool="add", started=NOW, seconds=1)


def turn(text):
    return Turn(run_id="r", messages=[Message(role="user", content=text)])


@pytest.fixture
async def places(servers, postgres, monkeypatch):
    """Three sets of stores by kind: on Redis, on PostgreSQL, and on Redis again."""
    monkeypatch.setenv("HOTPLUG_NATS_URL", servers.nats_url)
    monkeypatch.setenv("HOTPLUG_REDIS_URL", servers.redis_url)
    monkeypatch.setenv("HOTPLUG_POSTGRES_URL", postgres.url)
    monkeypatch.setenv("HOTPLUG_NAMESPACE", f"t{token_hex(4)}")
    sections = {
        f"{kind}s": {"default": {"type": "postgres"}} | {name: {"type": "redis", "prefix": name} for name in "ab"}
        for kind in MOVERS
    }
    sections["artifact_stores"] |= {name: {"type": "jetstream", "bucket": name} for name in "ab"}
    async with await Manifest(sections).into_extensions() as extensions:
        yield [{kind: getattr(extensions, f"{kind}s").get(name) for kind in MOVERS} for name in ("a", "default", "b")]


async def move(source, target, *, overwrite=False, abandon_data=False, before_write=None):
    async def may_overwrite(store):
        return overwrite

    around = Surroundings(source, target, ["audit"], abandon_data)
    movers = {kind: mover(source[kind], target[kind], around) for kind, mover in MOVERS.items()}
    await Copier(movers, lambda *progress: None, before_write or AsyncMock()).run(may_overwrite)


async def fill(stores):
    for record in (RUN, CHILD, GONE):
        await stores["run_store"].swap(None, record)
    await stores["snapshot_store"].append(LEASE, 0, [b"1", b"2"], Batch(2, 2, [b"{}"]))
    await stores["runtime_event_store"].append(LEASE, Batch(1, 1, [b"1", b"2"]))
    await stores["runtime_event_store"].append(LEASE, Batch(2, 1, [b"3"]))
    await stores["runtime_event_store"].advance("r", "audit", Position(1, 2))
    await stores["execution_store"].put(LEASE, [CALL])
    await stores["session_store"].put(ODD_TEXT, RUN.thread_lease, turn("paused"))
    await stores["session_store"].put(ODD_TEXT, Lease("later", 1), turn("later"))
    await stores["session_store"].put("expired", Lease("old", 1), turn("old"))
    await stores["session_data_store"].put(RUN.data_key, ODD_TEXT, b"value")
    await stores["artifact_store"].put("thread:expired", "picture", b"\0" * 200_000)
    await stores["embedding_store"].put("m", ODD_TEXT, "", [Passage(text="north", source="s")], [[0, 2]])


@needs_pgvector
async def test_everything_survives_the_way_to_postgres_and_back(places):
    first, middle, last = places
    await fill(first)
    await move(first, middle)
    await move(middle, last)

    assert [await last["run_store"].get(run_id) for run_id in ("r", "c", "gone")] == [RUN, CHILD, GONE]
    with pytest.raises(Fenced):
        await last["snapshot_store"].open(Lease("r", 1))
    assert await last["snapshot_store"].open(LEASE) == ([b"1", b"2"], Batch(2, 2, [b"{}"]))
    events = last["runtime_event_store"]
    assert await events.read("r", Position(), 9) == [Batch(1, 1, [b"1", b"2"]), Batch(2, 1, [b"3"])]
    assert await events.cursor("r", "audit") == Position(1, 2)
    assert await last["execution_store"].executions("r") == [CALL]
    await last["session_store"].put(ODD_TEXT, RUN.thread_lease, turn("done"))
    assert await last["session_store"].turns(ODD_TEXT) == [turn("done"), turn("later")]
    assert await last["session_store"].turns("expired") == [turn("old")]
    assert await last["session_data_store"].get(RUN.data_key, ODD_TEXT) == b"value"
    assert await last["artifact_store"].get("thread:expired", "picture") == b"\0" * 200_000
    assert await last["embedding_store"].search("m", [0, 1], 5) == [Passage(text="north", source="s", score=1)]


@pytest.mark.parametrize("thread", [ODD_TEXT, "new"], ids=["a thread that has grown", "a new thread"])
@needs_pgvector
async def test_a_copier_that_has_lost_its_migration_leaves_the_live_target_alone(places, thread):
    source, target, _ = places
    await fill(source)
    await move(source, target)
    await target["session_store"].put(thread, Lease("live", 1), turn("live"))

    with pytest.raises(Fenced):
        await move(source, target, overwrite=True, before_write=AsyncMock(side_effect=Fenced("It has ended.")))

    assert (await target["session_store"].turns(thread))[-1] == turn("live")


@needs_pgvector
async def test_a_second_move_brings_the_copy_up_to_date_and_deletes_only_with_leave(places):
    source, target, _ = places
    await fill(source)
    await move(source, target)
    await source["run_store"].swap(RUN, GONE.replace(run_id="r", root_run_id="r", version=10))
    await source["session_store"].delete(ODD_TEXT)
    await source["session_store"].put("expired", Lease("new", 1), turn("new"))
    await source["embedding_store"].put("m", ODD_TEXT, "", [], [])

    with pytest.raises(DataLoss, match="--overwrite"):
        await move(source, target)
    assert await target["run_store"].get("r") == RUN

    await move(source, target, overwrite=True)
    assert (await target["run_store"].get("r")).invoke is None
    assert await target["runtime_event_store"].read("r", Position(), 9) == []
    assert await target["session_store"].turns(ODD_TEXT) == await target["embedding_store"].models() == []
    assert await target["session_store"].turns("expired") == [turn("old"), turn("new")]


@pytest.mark.parametrize(
    ("kind", "method"), [("run_store", "swap"), ("runtime_event_store", "append"), ("session_store", "put")]
)
@needs_pgvector
async def test_a_move_that_dies_within_an_item_is_finished_by_the_next(places, monkeypatch, kind, method):
    source, target, _ = places
    await fill(source)
    write = getattr(target[kind], method)

    async def write_and_die(*arguments):
        await write(*arguments)
        raise ConnectionResetError

    with monkeypatch.context() as patch:
        patch.setattr(target[kind], method, write_and_die)
        with pytest.raises(ConnectionResetError):
            await move(source, target)
    await move(source, target)

    assert await target["run_store"].get("c") == CHILD
    assert await target["runtime_event_store"].open(LEASE) == Position(2, 1)
    assert await target["session_store"].turns(ODD_TEXT) == [turn("paused"), turn("later")]


@needs_pgvector
async def test_a_target_that_drops_writes_fails_the_verification(places, monkeypatch):
    source, target, _ = places
    await fill(source)

    async def drop(*arguments):
        pass

    monkeypatch.setattr(target["execution_store"], "put", drop)
    with pytest.raises(DataLoss, match="execution_store still differs"):
        await move(source, target)


async def test_artifacts_whose_owner_nothing_names_are_left_behind_only_with_leave(places):
    source, target, _ = places
    await source["artifact_store"].put("thread:forgotten", "a", b"1")
    with pytest.raises(DataLoss, match="--abandon-data"):
        await move(source, target)
    await move(source, target, abandon_data=True)


async def test_a_store_that_cannot_list_its_threads_is_no_source():
    with pytest.raises(Unsupported, match="MovableSessionStore"):
        await SessionMover(MemorySessionStore(), MemorySessionStore(), Surroundings({}, {})).check()


async def test_forks_rewinds_and_memory_move_and_can_then_be_forgotten(places):
    owner = {"tenant": "acme", "user": "ann"}

    async def count(input, ctx):
        await ctx.memory.set("count", await ctx.memory.get("count", 0) + 1)
        return [await ctx.memory.get("count"), len(await ctx.history())]

    async def install(registry, stores):
        for kind, store in stores.items():
            await registry.register(f"{kind}:it", store)
        await registry.register_agent("count", count)
        return registry.agent("count").invoke

    async with Registry() as old, Registry() as new:
        say = await install(old, places[0])
        for run_id in ("a", "b", "c"):
            await say("Hi", run_id=run_id, thread_id="t", **owner)
        await old.runtime.fork_thread("t", "c", "fork", **owner)
        await old.runtime.rewind_thread("t", "b", **owner)

        await move(places[0], places[1])

        say = await install(new, places[1])
        assert await new.runtime.rewind_thread("t", "b", **owner) == 0
        assert await say("Hi", thread_id="t", **owner) == [4, 2]
        assert len((await new.runtime.thread_messages("fork", **owner)).turns) == 2
        await new.runtime.forget("acme")
        assert await say("Hi", thread_id="fork", **owner) == [1, 0]


async def test_a_schedules_timer_moves(places):
    source, target, _ = places
    timer = GONE.replace(tombstone=None, schedule=ScheduleState(name="digest", timing="every 1h"), wake_at=NOW)
    await source["run_store"].swap(None, timer)
    await move(source, target)
    assert await target["run_store"].get(timer.run_id) == timer


async def test_a_run_whose_host_is_frozen_is_fenced_in_the_old_store(places):
    source, target, _ = places
    await source["run_store"].swap(None, running := RUN.replace(status="running"))
    await source["snapshot_store"].append(LEASE, 0, [b"1"], Batch(2, 1, []))

    await move(source, target)

    with pytest.raises(Fenced):
        await source["snapshot_store"].append(LEASE, 1, [b"2"], Batch(2, 1, []))
    await source["run_store"].swap(running, running.replace(status="queued", version=10))
    await move(source, target)
    assert (await target["snapshot_store"].open(Lease("r", 3)))[0] == [b"1"]


@needs_pgvector
async def test_a_publishers_cursor_survives_a_move_that_dies_before_it(places, monkeypatch):
    source, target, _ = places
    await fill(source)

    async def die(*arguments):
        raise ConnectionResetError

    with monkeypatch.context() as patch:
        patch.setattr(target["runtime_event_store"], "advance", die)
        with pytest.raises(ConnectionResetError):
            await move(source, target)
    await move(source, target)

    assert await target["runtime_event_store"].cursor("r", "audit") == Position(1, 2)
