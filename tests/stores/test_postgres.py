"""The stores on PostgreSQL pass their contracts, and get past that server's own traps."""

import asyncio
from contextlib import AsyncExitStack, aclosing
from datetime import UTC, datetime, timedelta
from random import Random
from secrets import token_hex

import asyncpg
import pytest

from hotplug import Manifest
from hotplug.engine.reports.runs import list_runs
from hotplug.extensions.stores import Passage
from hotplug.stores.postgres import runs, schema
from hotplug.stores.postgres.database import Database
from hotplug.stores.postgres.logs import PostgresSnapshotStore
from hotplug.stores.postgres.sessions import PostgresFileStore, PostgresSessionStore
from hotplug.testkit import contracts
from hotplug.testkit.contracts.base import FIRST, SECOND
from hotplug.types.errors import Fenced, HotplugError, TypeMismatch, Unavailable, Unsupported
from hotplug.types.events import Batch
from hotplug.types.ids import KIND_OF
from hotplug.types.messages import Turn
from hotplug.types.requests import ListRuns
from hotplug.types.runs import Lease, RunRecord
from tests.harness import free_port
from tests.harness.servers import Postgres, needs_pgvector, needs_postgres

pytestmark = needs_postgres
NO_EVENTS = Batch(1, 1, [])


class OnPostgres:
    @pytest.fixture
    async def store(self, postgres):
        entry = {"type": "postgres", "url": postgres.url, "prefix": token_hex(4)}
        async with await Manifest({self.section: {"it": entry}}).into_extensions() as extensions:
            yield extensions.default(KIND_OF[self.section])


class TestRuns(OnPostgres, contracts.RunStoreContract):
    section = "run_stores"

    async def test_filters_find_every_match_in_order_across_pages(self, store, monkeypatch):
        monkeypatch.setattr(runs, "MAX_CANDIDATES", 40)
        monkeypatch.setattr(runs, "MAX_CANDIDATES_AFTER_GAP", 100)
        now, chance = datetime(2027, 1, 1, tzinfo=UTC), Random(1)
        records = [
            RunRecord(
                run_id=f"r{number}",
                root_run_id=f"r{number}",
                component="agent:a",
                created=now + timedelta(seconds=number),
                updated=now,
                tenant=chance.choice([None, "acme"]),
                thread_id=chance.choice(["t", "u"]),
                tags=("rare",) if number % 100 == 7 else ("web",) if number % 2 or number < 150 else (),
                status="failed" if number % 100 == 7 or number % 2 == 0 else "completed",
                revision=number % 2,
            )
            for number in range(1000)
        ]
        await asyncio.gather(*(store.swap(None, record) for record in records))
        for filters in (
            {"tag": "rare"},
            {"tag": "rare", "tenant": "acme", "component": "a"},
            {"thread_id": "t", "tag": "rare"},
            {"status": "failed", "revision": 1},
            {"status": "completed", "revision": 0},  # Two long lists that share nothing.
            {"status": "failed", "tag": "web"},  # They share many runs, and all of those are old.
            {"tag": "rare", "user": "nobody"},
        ):
            found, request = [], ListRuns(limit=7, **filters)
            while request:
                page = await list_runs(store, request, now)
                found += [run.run_id for run in page.runs]
                request = page.next and request.replace(after=page.next)
            assert found == [each.run_id for each in reversed(records) if ListRuns(**filters).matches(each)]


class TestSnapshots(OnPostgres, contracts.SnapshotStoreContract):
    section = "snapshot_stores"


class TestEvents(OnPostgres, contracts.EventStoreContract):
    section = "runtime_event_stores"


class TestExecutions(OnPostgres, contracts.ExecutionStoreContract):
    section = "execution_stores"


class TestSessions(OnPostgres, contracts.SessionStoreContract):
    section = "session_stores"


class TestSessionData(OnPostgres, contracts.SessionDataStoreContract, contracts.FencedDataStoreContract):
    section = "session_data_stores"


class TestArtifacts(OnPostgres, contracts.ArtifactStoreContract, contracts.FencedDataStoreContract):
    section = "artifact_stores"

    async def test_a_name_may_be_long_and_hold_nul(self, store):
        name = Random(1).randbytes(9000).hex() + "\0"
        await store.put("a\0b", name, b"1")
        assert (await store.names("a\0b"), await store.get("a\0b", name)) == ([name], b"1")


@needs_pgvector
class TestEmbeddings(OnPostgres, contracts.EmbeddingStoreContract):
    section = "embedding_stores"

    async def test_a_filter_wants_equal_values_and_not_parts_of_them(self, store):
        metadata = {"tags": ["a", "b"], "page": 1.0, "who": {"x": 1, "y": "\0"}}
        await store.put("m", "s", "d", [Passage(text="t", source="s", metadata=metadata)], [[1] * 3072])
        assert await store.search("m", [1] * 3072, 5, {"page": 1, "who": {"y": "\0", "x": 1}})
        assert not await store.search("m", [1] * 3072, 5, {"tags": ["a"]})
        with pytest.raises(TypeMismatch, match="2 dimensions"):
            await store.search("m", [1, 0], 5)


@pytest.fixture
async def connect(postgres):
    """Each call stands for another replica, on one new schema."""
    name = token_hex(4)
    async with AsyncExitStack() as stack:
        yield lambda url=postgres.url: stack.enter_async_context(aclosing(Database(url, None, name)))


async def files_in(connect, *url):
    return PostgresFileStore(await connect(*url), "session_data_store")


async def test_replicas_that_start_together_create_the_schema_once(connect):
    stores = [await files_in(connect) for _ in range(8)]
    assert len(set(await asyncio.gather(*(store.identity() for store in stores)))) == 1


async def test_a_migration_keeps_the_data_and_an_older_release_then_refuses_the_schema(connect, monkeypatch):
    await (await files_in(connect)).put("owner", "a", b"kept")
    released = schema.migrations("stores")
    with monkeypatch.context() as patch:
        patch.setattr(schema, "migrations", lambda part: [*released, "ALTER TABLE files ADD extra int; SELECT 1 / 0"])
        with pytest.raises(HotplugError, match="division by zero"):
            await (await connect()).check()
        patch.setattr(schema, "migrations", lambda part: [*released, "ALTER TABLE files ADD extra int DEFAULT 7"])
        rows = await (await connect()).fetch("SELECT data, extra FROM {schema}.files")
    assert list(map(tuple, rows)) == [(b"kept", 7)]
    with pytest.raises(Unsupported, match="Upgrade this replica"):
        await (await connect()).check()


async def test_writes_that_are_ready_together_are_one_transaction_and_are_refused_singly(connect):
    database = await connect()
    store = PostgresFileStore(database, "session_data_store")
    await store.fence("owner", SECOND)
    writes = [store.put_fenced("owner", lease, f"{n}", b"1") for n, lease in enumerate([SECOND, FIRST] * 20)]
    results = await asyncio.gather(*writes, return_exceptions=True)
    assert [type(result) for result in results] == [type(None), Fenced] * 20
    (row,) = await database.fetch("SELECT count(*), count(DISTINCT xmin::text) FROM {schema}.files")
    assert tuple(row) == (20, 1)


async def test_a_fenced_delete_removes_the_data_and_still_refuses_earlier_attempts(connect):
    database, turn = await connect(), Turn(run_id="r1", messages=[])
    files, steps = PostgresFileStore(database, "artifact_store"), PostgresSnapshotStore(database, "snapshot_store")
    threads = PostgresSessionStore(database, "session_store")
    writes = {
        files: lambda: files.put_fenced("r1", FIRST, "a", b"1"),
        steps: lambda: steps.append(FIRST, 0, [b"1"], NO_EVENTS),
        threads: lambda: threads.put("r1", FIRST, turn),
    }
    for store, write in writes.items():
        await write()
        await store.delete_fenced("r1", [SECOND])
        with pytest.raises(Fenced):
            await write()
    assert (await files.names("r1"), await steps.open(SECOND), await threads.turns("r1")) == ([], ([], None), [])


async def test_a_write_that_the_server_rejects_fails_alone(connect):
    database = await connect()
    good, bad = await asyncio.gather(
        database.write("put_turn", b"t", b"r", 1, b"{}", *[None] * 4),
        database.write("put_turn", b"t", b"r2", None, b"{}", *[None] * 4),
        return_exceptions=True,
    )
    assert (good, type(bad)) == (0, HotplugError)


async def test_replicas_that_write_the_same_runs_in_other_orders_do_not_deadlock(connect, postgres):
    stores = [PostgresSnapshotStore(await connect(), "snapshot_store") for _ in range(3)]
    leases, chance = [Lease(f"r{number}", 1) for number in range(100)], Random(1)
    for position in range(5):
        writes = [(store, lease) for store in stores for lease in chance.sample(leases, len(leases))]
        await asyncio.gather(*(store.append(lease, position, [b"1"], NO_EVENTS) for store, lease in writes))
    assert (await stores[0].open(leases[0]))[0] == [b"1"] * 5
    assert "deadlock" not in postgres.log


async def test_callers_wait_out_a_crash_unless_they_are_told_to_give_up(connect, tmp_path):
    async with Postgres(tmp_path) as server:
        store = await files_in(connect, server.url)
        await store.put("owner", "before", b"1")
        server.kill()
        given_up = asyncio.gather(store.put("owner", "lost", b"1"), store.names("owner"), return_exceptions=True)
        await store.give_up_if_away()
        assert [type(each) for each in await given_up] == [Unavailable, Unavailable]

        waiting = asyncio.create_task(store.put("owner", "during", b"1"))
        server.start()
        await waiting
        assert await store.names("owner") == ["before", "during"]


async def test_a_role_without_the_right_to_add_pgvector_is_told_what_to_do_and_has_the_other_stores(connect, postgres):
    admin = await asyncpg.connect(postgres.url)
    await admin.execute("CREATE ROLE plain LOGIN")
    await admin.execute("CREATE DATABASE plain OWNER plain")
    await admin.close()
    database = await connect(f"postgresql://plain@127.0.0.1:{postgres.port}/plain")
    await database.check()
    with pytest.raises(Unsupported, match="CREATE EXTENSION vector"):
        await database.fetch("SELECT 1", part="vectors")


@pytest.mark.parametrize(
    ("url", "said"),
    [
        ("", "set HOTPLUG_POSTGRES_URL"),
        ("mysql://me:hunter22@127.0.0.1/db", "Write postgresql://"),
        ("postgresql://me:hunter22@127.0.0.1:port/db", "not one of PostgreSQL"),
        (f"postgresql://me:hunter22@127.0.0.1:{free_port()}/db", "PostgreSQL at postgresql://"),
    ],
    ids=["none", "scheme", "port", "away"],
)
async def test_a_bad_address_is_refused_without_its_password(url, said, monkeypatch):
    monkeypatch.setenv("HOTPLUG_POSTGRES_URL", url)
    with pytest.raises(HotplugError, match=said) as refusal:
        await Manifest({"run_stores": {"it": {"type": "postgres"}}}).into_extensions()
    assert "hunter22" not in str(refusal.value)
