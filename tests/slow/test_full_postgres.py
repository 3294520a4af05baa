"""Full is not stuck, on a PostgreSQL whose tables are on a small disk."""

import asyncio
import os
import shutil
import subprocess
from contextlib import aclosing, suppress

import asyncpg
import pytest

from hotplug import errors
from hotplug.stores.postgres import database
from hotplug.stores.postgres.sessions import PostgresFileStore
from tests.harness import Fleet, Servers, eventually
from tests.harness.full_store import RunsInFlight, shortages
from tests.harness.servers import needs_postgres
from tests.harness.workshop import Workshop

pytestmark = needs_postgres


@pytest.fixture
def disk(tmp_path):
    (folder := tmp_path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=96m,mode=700", "tmpfs", folder]).returncode:
        pytest.skip("It needs the right to mount a file system.")
    shutil.chown(folder, "nobody")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


async def database_on(disk, url):
    admin = await asyncpg.connect(url)
    await admin.execute(f"CREATE TABLESPACE small LOCATION '{disk}'")
    await admin.execute("CREATE DATABASE small TABLESPACE small")
    await admin.close()
    return f"{url.rpartition('/')[0]}/small"


def fill(disk):
    with suppress(OSError), (disk / "filler").open("ab", buffering=0) as file:
        while True:
            file.write(bytes(2**16))


async def test_on_a_full_disk_runs_in_flight_end_and_cancel_and_delete_work(disk, tmp_path):
    async with Servers(tmp_path / "servers", postgres=True) as servers:
        url = await database_on(disk, servers.postgres.url)
        async with Fleet(servers, tmp_path, postgres_url=url, runtimes=2, ack_wait=4) as fleet:
            shop, client = await Workshop(fleet).install(), fleet.client
            done = [await shop.start("keep", thread_id="done") for _ in range(30)]
            runs = await RunsInFlight.start(shop)
            await done[-1].result()
            connection, reserve = await asyncpg.connect(url), f"{fleet.namespace}.reserved_room"
            size = await eventually(lambda: connection.fetchval("SELECT pg_relation_size(to_regclass($1))", reserve))
            assert size == 16 * 2**20
            await connection.close()

            async def every_runtime_knows():
                return all(["PostgreSQL's disk is full" in await shortages(shop) for _ in range(20)])

            fill(disk)
            new = await shop.start("quick", metadata={"too large for any page": os.urandom(20_000).hex()})
            await eventually(every_runtime_knows)
            await eventually(lambda: shutil.disk_usage(disk).free > size / 2, "the reserve to be freed")
            await runs.check_that_all_end()
            assert (await client.delete_thread("done"), await client.delete_run(runs.paused.run_id)) == (30, 1)
            listed = {run.run_id for run in (await client.runs()).runs}
            assert listed - {new.run_id} == {runs.later.run_id, runs.working.run_id, runs.cancelled.run_id}
            assert all(replica.ready for replica in (await client.status()).replicas)
            assert shop.done(new) == []

            (disk / "filler").unlink()
            assert await asyncio.wait_for(new.result(), 60) == "v1"
            assert (shop.done(new), shop.done(runs.working)) == (["quick"], ["gate"])


async def test_a_write_that_finds_no_room_fails_alone_and_holds_up_no_delete(postgres, monkeypatch):
    monkeypatch.setattr(database, "FULL_PATIENCE", 1)
    async with aclosing(database.Database(postgres.url, None, "no_room")) as tables:
        store = PostgresFileStore(tables, "artifact_store")
        await store.put("old", "a", b"1")
        await tables.fetch(
            "CREATE FUNCTION {schema}.refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END'"
        )
        await tables.fetch("CREATE TRIGGER refuse BEFORE INSERT ON {schema}.files EXECUTE FUNCTION {schema}.refuse()")

        small, large = (asyncio.create_task(store.put("new", "a", bytes(size))) for size in (1, 2**20))
        await store.delete("old")
        assert await store.names("old") == []
        for write in (small, large):
            with pytest.raises(errors.LimitExceeded, match="is full"):
                await write

        await tables.fetch("DROP TRIGGER refuse ON {schema}.files")
        await eventually(lambda: not store.disk_is_full())
        await store.put("new", "a", b"1")
        assert await store.names("new") == ["a"]
