"""The procedures of docs/operations.md."""

import shutil
import signal

import pytest

from hotplug import Client
from hotplug.types.errors import PermissionDenied
from tests.deploy.containers import Compose
from tests.harness import Fleet, Servers, eventually
from tests.harness.workshop import Workshop

pytestmark = pytest.mark.timeout(400)


def snapshot(server, source, target):
    """As a volume's snapshot does, it takes all the files at one instant."""
    server.freeze()
    shutil.copytree(source, target)
    server.thaw()


async def test_snapshots_of_a_working_fleet_restore_its_code_threads_and_unfinished_runs(tmp_path):
    live, backup, options = tmp_path / "live", tmp_path / "backup", {"namespace": "kept", "sweep_interval": 2}
    async with Servers(live) as servers, Fleet(servers, tmp_path, slots=2, **options) as fleet:
        workshop = await Workshop(fleet).install("v1")
        await (finished := await workshop.start("keep", thread_id="t")).result()
        paused = await workshop.start("refund")
        (interrupt,) = [event async for event in paused.events()][-1].payload["interrupts"]
        await workshop.at_gate(running := await workshop.start("quick", "safe_gate"))
        await (await workshop.start()).result()
        snapshot(servers.nats, live / "jetstream", backup / "jetstream")
        await workshop.at_gate(between := await workshop.start("safe_gate"))
        snapshot(servers.redis, live / "redis", backup / "redis")
    for run in (running, between):
        workshop.open(run)

    async with Servers(backup) as servers, Fleet(servers, tmp_path, **options) as fleet:
        client = fleet.client
        await client.resume(paused.run_id, {interrupt["id"]: True})

        results = [await client.run(run.run_id).result() for run in (finished, paused, running, between)]
        assert results == ["1", "v1", "v1 v1", "v1"]
        assert workshop.done(running).count("quick") == 1
        assert await client.artifact(finished.run_id, "note.txt") == b"kept"
        assert await (await client.invoke("worker", [["keep"]], thread_id="t")).result() == "2"


async def test_a_callers_password_and_the_certificate_are_replaced_without_a_restart(tmp_path):
    async with Compose(tmp_path) as compose:
        settings, originals = compose.settings("caller"), compose.volume("original-secrets")
        old = settings.model_copy(update={"nats_password_file": tmp_path / "old"})
        (originals / "hotplug-caller-password").rename(old.nats_password_file)
        (originals / "nats.crt").unlink()

        assert (await compose.containers["secrets"][0].run("sh", "/opt/secrets.sh", "/secrets")).returncode == 0
        (nats := compose.containers["nats"][0].process).popen.send_signal(signal.SIGHUP)
        await eventually(lambda: "Reloaded server configuration" in nats.log)

        async with Client(settings=settings) as client:
            assert (await (await client.invoke("demo", "Hi")).result()).startswith("Hello")
        with pytest.raises(PermissionDenied):
            await Client(settings=old).__aenter__()
