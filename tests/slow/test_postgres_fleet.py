"""A fleet whose data is all in PostgreSQL."""

import asyncio
import subprocess

import asyncpg
import pytest
from redis.asyncio import Redis

from hotplug import Client
from hotplug.types.errors import ChangeRefused
from tests.harness import Fleet, Process, Servers, eventually, free_port
from tests.harness.fleet import HOTPLUG
from tests.harness.servers import needs_postgres
from tests.harness.workshop import SECTIONS, Workshop

pytestmark = needs_postgres


@pytest.fixture(scope="module")
async def servers(tmp_path_factory):
    async with Servers(tmp_path_factory.mktemp("servers"), postgres=True) as servers:
        yield servers


async def test_flushing_redis_under_load_loses_no_run_and_repeats_no_step(servers, tmp_path):
    async with Fleet(servers, tmp_path, runtimes=2, slots=8) as fleet, Redis.from_url(servers.redis_url) as redis:
        shop = await Workshop(fleet).install()
        delayed = await shop.start("quick", delay=4)
        finished = []

        async def converse(thread):
            turns = [await shop.start("slow", "keep", "quick", thread_id=thread) for _ in range(6)]
            for number, run in enumerate(turns, 1):
                assert await run.result() == f"v1 {number} v1"
                assert shop.done(run) == ["slow", "quick"]
                finished.append(run)

        async def flush_again_and_again():
            for count in range(10, 170, 20):
                await eventually(lambda count=count: len(finished) >= count)
                await redis.flushall()

        async with asyncio.timeout(120):
            await asyncio.gather(flush_again_and_again(), *(converse(f"t{number}") for number in range(30)))
            assert (await delayed.result(), shop.done(delayed)) == ("v1", ["quick"])
        await shop.drained()
        assert [key for key in await redis.keys() if b":scheduler:" not in key and b"probe" not in key] == []


async def test_retention_and_a_deleted_thread_leave_no_row_behind(servers, tmp_path):
    async with Fleet(servers, tmp_path, retention=1, sweep_interval=0.3) as fleet:
        shop = await Workshop(fleet).install()
        for thread_id in (None, "t"):
            shop.open(run := await shop.start("keep", "child", thread_id=thread_id))
            await run.result()
        await fleet.client.delete_thread("t")
        database = await asyncpg.connect(servers.postgres.url)
        tables = await database.fetch("SELECT tablename FROM pg_tables WHERE schemaname = $1", fleet.namespace)

        async def only_the_bookkeeping_is_left():
            used = [name for (name,) in tables if await database.fetch(f"SELECT FROM {fleet.namespace}.{name}")]
            return set(used) - {"reserved_room"} == {"identities", "traffic", "traffic_buckets", "usage", "versions"}

        await eventually(only_the_bookkeeping_is_left, timeout=30)
        await database.close()


async def test_a_prune_keeps_the_stores_that_the_fleet_began_with(servers, tmp_path):
    async with Fleet(servers, tmp_path, postgres_url="") as fleet:
        await Workshop(fleet).install()
    async with Fleet(servers, tmp_path, namespace=fleet.namespace) as fleet:
        assert not (await fleet.apply(SECTIONS, prune=True)).differences
        assert (await fleet.client.component("run_store:default")).type == "redis"


async def test_services_that_disagree_on_where_a_new_fleet_starts_commit_nothing(servers, tmp_path):
    async with Fleet(servers, tmp_path, registries=0) as fleet:
        await fleet.add("registry", {"HOTPLUG_POSTGRES_URL": ""})
        with pytest.raises(ChangeRefused, match="HOTPLUG_POSTGRES_URL"):
            await Workshop(fleet).install()


async def test_dev_starts_a_postgres_and_finds_its_data_again_without_the_flag(tmp_path):
    env = {
        "HOTPLUG_NATS_URL": f"nats://127.0.0.1:{free_port()}",
        "HOTPLUG_REDIS_URL": f"redis://127.0.0.1:{free_port()}",
    }
    subprocess.run([*HOTPLUG, "init"], cwd=tmp_path, check=True)
    for turns, flags in enumerate((["--postgres"], []), 1):
        dev = Process([*HOTPLUG, "dev", "--port", str(free_port()), *flags], tmp_path / f"{turns}.log", env, tmp_path)
        try:
            await eventually(lambda dev=dev: "Ready" in dev.log or not dev.alive, timeout=120)
            async with Client(env["HOTPLUG_NATS_URL"]) as client:
                await (await client.invoke("support", "Where is order 42?", thread_id="t")).result()
                assert (await client.component("run_store:default")).type == "postgres"
                assert len((await client.thread_runs("t")).runs) == turns
        finally:
            await dev.stop()
        assert not (tmp_path / ".hotplug/postgres/postmaster.pid").exists()
