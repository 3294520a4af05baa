"""The backup and the restore of docs/operations.md, on Redis and on PostgreSQL."""

import shutil
import subprocess

import pytest

from hotplug_cli.postgres import programs
from tests.harness import Fleet, Servers, eventually
from tests.harness.servers import needs_postgres
from tests.harness.workshop import Workshop

LARGE = 300_000


def snapshot(server, source, target):
    """As a volume's snapshot does, it takes all the files at one instant."""
    server.freeze()
    shutil.copytree(source, target)
    server.thaw()


@pytest.mark.parametrize("postgres", [False, pytest.param(True, marks=needs_postgres)], ids=["redis", "postgres"])
async def test_a_backup_restores_code_threads_files_and_unfinished_runs(tmp_path, postgres):
    live, backup, dump = tmp_path / "live", tmp_path / "backup", tmp_path / "hotplug.dump"
    options = {"namespace": "kept", "sweep_interval": 2}
    async with Servers(live, postgres=postgres) as servers, Fleet(servers, tmp_path, **options) as fleet:
        shop = await Workshop(fleet).install("v1")
        await (finished := await shop.start("keep", thread_id="t")).result()
        await (await fleet.client.invoke("worker", "y" * LARGE, thread_id="large")).result()
        paused = await shop.start("refund")
        (interrupt,) = [event async for event in paused.events()][-1].payload["interrupts"]
        if postgres:
            await shop.at_gate(unfinished := await shop.start("quick", "safe_gate"))
        else:
            unfinished = await shop.start("quick", "safe_gate", delay=5)
            shop.open(unfinished)
            assert (await fleet.cli("hold")).returncode == 0
        before = await fleet.client.invoke("worker", "x" * LARGE)
        snapshot(servers.nats, live / "jetstream", backup / "jetstream")
        if postgres:
            await (await shop.start("keep", thread_id="between")).result()
            subprocess.run([programs() / "pg_dump", "-Fc", "-f", dump, "-d", servers.postgres.url], check=True)
        else:
            snapshot(servers.redis, live / "redis", backup / "redis")
    shop.open(unfinished)

    async with Servers(backup, postgres=postgres) as servers:
        if postgres:
            subprocess.run([programs() / "pg_restore", "-1", "-d", servers.postgres.url, dump], check=True)
        async with Fleet(servers, tmp_path, **options) as fleet:
            client = fleet.client
            assert (await fleet.cli("release")).returncode == 0
            await client.resume(paused.run_id, {interrupt["id"]: True})

            await eventually(lambda: client.get_run(before.run_id))
            await eventually(lambda: client.get_run(unfinished.run_id))
            results = [await client.run(run.run_id).result() for run in (finished, paused, unfinished, before)]
            assert results == ["1", "v1", "v1 v1", "x" * LARGE]
            assert [each.text for each in (await client.thread_messages("large")).messages] == ["y" * LARGE] * 2
            assert shop.done(unfinished).count("quick") == 1
            assert await client.artifact(finished.run_id, "note.txt") == b"kept"
            assert await (await client.invoke("worker", [["keep"]], thread_id="t")).result() == "2"
