"""compose.yaml with its `postgres` profile."""

import os
import signal

import asyncpg
import pytest

from hotplug import Client
from hotplug_cli.postgres import programs
from tests.deploy.containers import Compose
from tests.harness import eventually
from tests.harness.servers import needs_pgvector


@needs_pgvector
async def test_a_new_fleet_keeps_its_runs_in_postgres_over_tls_and_through_a_restart(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{programs()}{os.pathsep}{os.environ['PATH']}")
    compose = Compose(tmp_path, postgres=True)
    del compose.services["postgres"]["profiles"], compose.services["gateway"]
    async with compose, Client(settings=compose.settings("operator"), patience=30) as client:
        (server,) = compose.containers["postgres"]

        async def stop():
            server.process.popen.send_signal(signal.SIGINT)
            await eventually(lambda: not server.process.alive)

        run = await client.invoke("demo", "Hi")
        greeting = await run.result()
        await stop()
        await compose.start("postgres", server)

        assert (await client.component("run_store:default")).type == "postgres"
        assert (await client.get_run(run.run_id)).output == greeting
        with pytest.raises(asyncpg.InvalidAuthorizationSpecificationError, match="no encryption"):
            await asyncpg.connect(f"postgresql://hotplug@127.0.0.1:{compose.ports['postgres:5432']}", ssl=False)
        await stop()
