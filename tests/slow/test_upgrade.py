"""The released version, taken from git's history, is killed in mid-run. Today's code then starts on its data."""

import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from redis.asyncio import Redis

from hotplug import errors
from hotplug.types.ids import STORE_KINDS
from tests.harness import Fleet, eventually
from tests.harness.servers import redis_only
from tests.harness.workshop import SECTIONS, TOOLS, Workshop, kinds
from tests.plugins.tools.model_server import model_server

RELEASED = "9a6a780"
ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """The environment in which `python -m hotplug_cli` is the released version."""
    folder = tmp_path_factory.mktemp("released")
    archive = subprocess.run(
        ["git", "archive", RELEASED, "shared", "services"], cwd=ROOT, capture_output=True, check=True
    )
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return {"PYTHONPATH": os.pathsep.join(map(str, [folder / "shared", *(folder / "services").iterdir()]))}


class OldFleet:
    """The released services and command, in the namespace of a fleet that has no services yet."""

    def __init__(self, fleet, env):
        self.fleet, self.env = fleet, env

    async def start(self, sections):
        self.services = [self.fleet.start(name, env=self.env) for name in ("registry", "runtime")]
        await self.fleet.ready(*self.services)
        await self.apply("v1", sections)

    async def apply(self, version, sections):
        self.fleet.write("tools.py", TOOLS.format(version=version, folder=str(self.fleet.folder)))
        await self.cli("apply", self.fleet.write("old.yaml", json.dumps(sections)))

    async def cli(self, *arguments):
        command = [sys.executable, "-m", "hotplug_cli", *map(str, arguments)]
        env = os.environ | self.fleet.env | self.env
        await asyncio.to_thread(subprocess.run, command, env=env, cwd=self.fleet.folder, check=True, timeout=120)


async def texts(client, thread_id):
    return [message.text for message in (await client.thread_messages(thread_id)).messages if message.role == "user"]


async def test_all_that_the_release_stored_opens_and_its_runs_go_on(servers, released, tmp_path):
    async with model_server() as model, Fleet(servers, tmp_path, runtimes=0, registries=0, ack_wait=2) as fleet:
        sections = SECTIONS | {
            "embedding_providers": {"default": {"type": "openai", "base_url": model.url, "model": "words"}},
            "context_adapters": {"docs": {"type": "rag", "top_k": 1}},
            "agents": SECTIONS["agents"] | {"reader": {"context_adapters": ["docs"]}},
        }
        old, shop, client = OldFleet(fleet, released), Workshop(fleet), fleet.client
        await old.start(sections)
        await old.cli("ingest", fleet.write("docs/dogs.txt", "Dogs bark.").parent)
        finished = await shop.start("keep", thread_id="kept")
        await finished.result()
        finished_log = await shop.log(finished)
        paused = await shop.start("quick", "refund", thread_id="paused")
        (interrupt,) = (await paused.wait()).interrupts
        running = await shop.start("quick", "safe_gate", "quick", thread_id="line")
        await shop.at_gate(running)
        queued = [await client.submit("worker", f"turn {number}", thread_id="line") for number in range(5)]
        await eventually(queued[-1].info)
        answered = await shop.start("refund", thread_id="answered")
        (answered_interrupt,) = (await answered.wait()).interrupts
        blocker = await shop.start("safe_gate", thread_id="answered")
        await shop.at_gate(blocker)
        await answered.resume({answered_interrupt.id: True})
        await client.cancel("marked")
        await old.apply("v2", sections)
        for service in old.services:
            service.kill()
        unseen = await client.submit("agent:worker", "turn 5", thread_id="line")

        await fleet.ready(fleet.start("registry"), fleet.start("runtime"))
        shop.open(running), shop.open(blocker)

        assert await running.result() == "v1 v1 v1"
        assert shop.done(running) == ["quick", "gate", "gate", "quick"]
        assert kinds(await shop.log(running), "run.") == ["run.started", "run.resumed", "run.completed"]
        assert await unseen.result() == "turn 5"
        assert (await texts(client, "line"))[1:] == [f"turn {number}" for number in range(6)]
        assert (await blocker.result(), await answered.result()) == ("v1", "v1")
        await paused.resume({interrupt.id: True})
        assert await paused.result() == "v1 v1"
        assert "Pending" not in str((await client.thread_messages("paused")).messages)
        assert await shop.log(finished) == finished_log
        assert [each.tool for each in await client.executions(finished.run_id)] == ["keep"]
        assert await client.artifact(finished.run_id, "note.txt") == b"kept"
        assert await (await shop.start("keep", "quick", thread_id="kept")).result() == "2 v2"
        assert len((await client.thread_runs("kept")).runs) == 2
        assert {"kept", "paused", "line"} <= {thread.thread_id for thread in (await client.threads()).threads}
        with pytest.raises(errors.Cancelled):
            await (await shop.start("quick", run_id="marked")).result()
        reader = await client.invoke("reader", "bark")
        (found,) = [event async for event in reader.events() if event.kind == "retrieval.completed"]
        assert [Path(each["source"]).name for each in found.payload["passages"]] == ["dogs.txt"]
        assert [each.number for each in await client.history()] == [2, 1]
        await client.rollback(1)
        assert await (await shop.start("quick")).result() == "v1"
        await shop.drained()


async def test_a_new_runtime_is_ready_beside_an_old_one_and_takes_runs_once_that_has_left(servers, released, tmp_path):
    async with Fleet(servers, tmp_path, runtimes=0, registries=0, ack_wait=2) as fleet:
        old, shop = OldFleet(fleet, released), Workshop(fleet)
        await old.start(SECTIONS)
        await fleet.add("runtime")
        first = await shop.start("gate", "quick", thread_id="t")
        others = [await shop.start("quick", thread_id="t") for _ in range(8)]
        await shop.at_gate(first)
        assert {(await eventually(run.info)).replica for run in others} == {None}

        stopping = asyncio.create_task(old.services[1].stop())

        async def is_stopping():
            return any(each.stopping for each in (await fleet.client.status()).replicas)

        await eventually(is_stopping)
        shop.open(first)

        assert (await stopping, await first.result()) == (0, "v1 v1")
        assert len({effect["pid"] for effect in shop.effects(first)}) == 2
        logs = [await shop.log(run) for run in (first, *others)]
        assert [log[0].time for log in logs] == sorted(log[0].time for log in logs)


async def test_a_run_that_failed_under_the_release_is_found_and_retried(servers, released, tmp_path):
    async with Fleet(servers, tmp_path, runtimes=0, registries=0, ack_wait=2) as fleet:
        old, shop, client = OldFleet(fleet, released), Workshop(fleet), fleet.client
        nodes = {"a": {"tool": "quick", "input": {}}, "b": {"tool": "safe_gate", "input": {}, "timeout": 0.2}}
        nodes["b"]["after"] = ["a"]
        await old.start(SECTIONS | {"graphs": {"order": {"nodes": nodes, "output": "=b"}}})
        failed = await client.invoke("order", "Go", thread_id="t", tags=["old"])
        assert (await failed.wait()).status == "failed"
        await asyncio.gather(*(service.stop() for service in old.services))
        await fleet.ready(fleet.start("registry"), fleet.start("runtime"))

        page = await eventually(lambda: client.runs(tag="old", error="timeout", component="order", revision=1))
        assert [run.run_id for run in page.runs] == [failed.run_id]
        second = await failed.retry()
        await second.wait()

        assert (shop.done(failed), shop.done(second)) == (["quick", "gate"], ["gate"])
        assert shop.effects(second)[0]["key"] == shop.effects(failed)[1]["key"]
        assert await texts(client, "t") == ["Go"]


@redis_only
async def test_what_the_release_stored_is_deleted_migrated_and_expired(servers, postgres, released, tmp_path):
    async with Fleet(servers, tmp_path, runtimes=0, registries=0, ack_wait=2) as fleet:
        old, shop, client = OldFleet(fleet, released), Workshop(fleet), fleet.client
        await old.start(SECTIONS)
        runs = [await shop.start("keep", "quick", thread_id=thread) for thread in ("kept", "kept", None, "gone")]
        await asyncio.gather(*(run.result() for run in runs))
        *kept, gone = runs

        async def stored():
            of_runs = [(await run.result(), await shop.log(run), await client.executions(run.run_id)) for run in kept]
            return of_runs, (await client.thread_messages("kept")).messages

        async def keys_of(*names):
            async with Redis.from_url(servers.redis_url) as redis:
                return [key for name in names for key in await redis.keys(f"{fleet.namespace}:v1:*{name}*")]

        async def migrate(entry):
            stores = {f"{kind}s": {"default": entry} for kind in STORE_KINDS if kind != "artifact_store"}
            moved = await fleet.cli("migrate", fleet.write("stores.yaml", json.dumps(stores)))
            assert moved.returncode == 0, moved.stderr

        before = await stored()
        await asyncio.gather(*(service.stop() for service in old.services))
        await fleet.ready(fleet.start("registry"), runtime := fleet.start("runtime"))
        assert await stored() == before

        assert await client.delete_thread("gone") == 1
        (tombstone,) = await keys_of(gone.run_id, "gone")
        assert b":run:" in tombstone

        for entry in ({"type": "postgres", "url": postgres.url}, {"type": "redis"}):
            await migrate(entry)
            assert await stored() == before

        await runtime.stop()
        await fleet.add("runtime", {"HOTPLUG_RETENTION": "1", "HOTPLUG_SWEEP_INTERVAL": "0.3"})

        async def no_run_is_left():
            return not await keys_of("runs:{", *(run.run_id for run in runs))

        await eventually(no_run_is_left)
        assert (await client.thread_messages("kept")).messages == before[1]
