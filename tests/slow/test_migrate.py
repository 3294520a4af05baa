"""`hotplug migrate` on a working fleet, and the refusal of a stale copy."""

import asyncio
import re

import pytest
import yaml
from redis.asyncio import Redis

from hotplug.nats import queue
from hotplug.types.errors import Conflict, DataLoss, NotFound
from hotplug.types.ids import STORE_KINDS
from hotplug.types.revisions import Change, Migration
from tests.harness import Fleet, Servers, eventually
from tests.harness.fleet import HOTPLUG
from tests.harness.processes import Process
from tests.harness.workshop import Workshop

ON_REDIS = [kind for kind in STORE_KINDS if kind != "artifact_store"]


def manifest(fleet, kinds, entry, **more):
    return fleet.write("stores.yaml", yaml.safe_dump({f"{kind}s": {"default": dict(entry)} for kind in kinds} | more))


async def is_held(fleet):
    return (await fleet.client.status()).migration


async def said(fleet, thread):
    return [message.text for message in (await fleet.client.thread_messages(thread)).messages]


async def test_a_fleet_moves_to_postgres_through_kills_and_back_and_loses_nothing(tmp_path, postgres):
    async with Servers(tmp_path / "servers", postgres=False) as servers, Fleet(servers, tmp_path, runtimes=2) as fleet:
        shop, client = await Workshop(fleet).install(), fleet.client
        done = [await shop.start("keep", thread_id=f"t{number % 20}") for number in range(100)]
        results = await asyncio.gather(*(run.result() for run in done))
        history, events = await said(fleet, "t1"), await shop.log(done[0])
        paused = await shop.start("quick", "refund", thread_id="paused")
        working = await shop.start("gate", "quick", thread_id="t2")
        await shop.at_gate(working)
        (interrupt,) = [event async for event in paused.events()][-1].payload["interrupts"]
        file = manifest(fleet, STORE_KINDS, {"type": "postgres", "url": postgres.url})

        killed = Process([*HOTPLUG, "migrate", file], tmp_path / "migrate.log", fleet.env)
        await eventually(lambda: "Waiting for 1 runs" in killed.log)
        killed.kill()
        queued = [await shop.start("keep", thread_id="t3") for _ in range(3)]
        with pytest.raises(Conflict, match="hotplug release"):
            await shop.install("v2")
        assert "The fleet is held" in (await fleet.cli("status")).stdout
        shop.open(working)

        async def is_at_rest():
            runtimes = [each for each in (await client.status()).replicas if each.service == "runtime"]
            return all(each.migration.stage != "stopping" for each in runtimes)

        await eventually(is_at_rest)
        fleet.runtimes[0].kill()
        assert (shop.done(working), shop.done(queued[0])) == (["gate"], [])
        again = await fleet.cli("migrate", file)
        assert again.returncode == 0, again.stderr
        assert re.search(r"run_store:default: \d+ copied and verified", again.stderr), again.stderr

        async with Redis.from_url(servers.redis_url) as redis:
            assert await redis.keys("*:turns:*")
        assert (await client.component("run_store:default")).type == "postgres"
        assert [await run.result() for run in queued] == ["6", "7", "8"]
        assert (await working.result(), shop.done(working)) == ("v1 v1", ["gate", "quick"])
        assert [(await run.info()).output for run in done] == results
        assert (await said(fleet, "t1"), await shop.log(done[0])) == (history, events)
        assert await client.artifact(done[0].run_id, "note.txt") == b"kept"
        await paused.resume({interrupt["id"]: True})
        assert (await paused.result(), shop.done(paused)) == ("v1 v1", ["quick", "quick"])
        assert "nothing to copy" in (await fleet.cli("migrate", file)).stderr
        with pytest.raises(DataLoss):
            await client.rollback()

        await client.delete_thread("t1")
        back = manifest(fleet, ON_REDIS, {"type": "redis"}, artifact_stores={"default": {"type": "jetstream"}})
        returned = await fleet.cli("migrate", back)
        assert returned.returncode == 0, returned.stderr
        assert await said(fleet, "t1") == []
        with pytest.raises(NotFound):
            await done[1].info()
        assert await (await shop.start("keep", thread_id="t3")).result() == "9"


async def test_a_stale_copy_is_refused_until_a_migration_brings_it_up_to_date(tmp_path):
    async with (
        Servers(tmp_path / "old", redis_options=["--repl-diskless-sync-delay", "0"], postgres=False) as old,
        Servers(tmp_path / "new", postgres=False) as new,
        Fleet(old, tmp_path) as fleet,
        Redis.from_url(new.redis_url) as copy,
    ):

        async def in_sync():
            return (await copy.info("replication"))["master_link_status"] == "up"

        shop = await Workshop(fleet).install()
        await (await shop.start("keep", thread_id="t")).result()
        await copy.replicaof("127.0.0.1", old.redis_port)
        await eventually(in_sync)
        await copy.replicaof("no", "one")
        await (await shop.start("keep", thread_id="t")).result()

        for kind in set(ON_REDIS) - {"embedding_store"}:
            with pytest.raises(DataLoss, match="old copy"):
                await fleet.client.replace(f"{kind}:default", {"type": "redis", "url": new.redis_url})
        await fleet.client.apply(manifest(fleet, ON_REDIS, {"type": "redis", "url": f"{old.redis_url}/0"}))

        moved = await fleet.cli("migrate", manifest(fleet, ON_REDIS, {"type": "redis", "url": new.redis_url}))
        assert moved.returncode == 0, moved.stderr
        assert await (await shop.start("keep", thread_id="t")).result() == "3"

        async def is_scheduled():
            return (await queue.backlog(fleet.client.nats)).parked

        # The scheduler moves back too, to where it knows nothing of this run.
        await shop.start("quick", delay="1h")
        await eventually(is_scheduled)
        returned = await fleet.cli("migrate", manifest(fleet, ON_REDIS, {"type": "redis"}))
        assert returned.returncode == 0, returned.stderr
        await eventually(is_scheduled)


async def test_a_migration_that_fails_or_is_aborted_lets_the_fleet_go_on(tmp_path):
    async with Servers(tmp_path / "servers", postgres=False) as servers, Fleet(servers, tmp_path) as fleet:
        shop = await Workshop(fleet).install()
        file = manifest(fleet, ["session_store"], {"type": "redis", "prefix": "other"})
        working = await shop.start("gate", "quick", thread_id="t")
        await shop.at_gate(working)
        waiting = Process([*HOTPLUG, "migrate", file], tmp_path / "migrate.log", fleet.env)
        await eventually(lambda: is_held(fleet))
        assert "goes on" in (await fleet.cli("release")).stdout
        await eventually(lambda: not waiting.alive)
        shop.open(working)
        assert await working.result() == "v1 v1"

        async with Redis.from_url(servers.redis_url) as redis:
            await redis.execute_command("ACL", "SETUSER", "default", "-scan")
        refused = await fleet.cli("migrate", file)
        assert (refused.returncode, "+scan" in refused.stderr, await is_held(fleet)) == (1, True, None)
        assert await (await shop.start("quick", thread_id="t")).result() == "v1"


async def test_runs_of_old_code_and_a_schedule_go_on_after_a_migration(tmp_path):
    async with (
        Servers(tmp_path / "old", postgres=False) as old,
        Servers(tmp_path / "new", postgres=False) as new,
        Fleet(old, tmp_path) as fleet,
    ):
        shop, client = await Workshop(fleet).install(), fleet.client
        paused = await shop.start("refund", "keep", thread_id="paused")
        [interrupt] = (await paused.wait()).interrupts
        await shop.at_gate(draining := await shop.start("gate", "quick", thread_id="t"))
        await shop.install("v2")
        await client.register("chat_provider:clock", {"type": "scripted", "replies": ["Tick"]})
        await client.register("agent:clock", {"model": "clock"})
        await client.register("schedule:clock", {"every": "1s", "agent": "clock", "input": "Now"})
        file = manifest(fleet, ON_REDIS, {"type": "redis", "url": new.redis_url})

        migrating = Process([*HOTPLUG, "migrate", file], tmp_path / "migrate.log", fleet.env)
        await eventually(lambda: "Waiting for" in migrating.log)
        shop.open(draining)
        await eventually(lambda: not migrating.alive)

        async def ticks():
            return len((await client.runs(component="agent:clock", status="completed")).runs)

        async def has_ticked_again():
            return await ticks() > before

        assert (await draining.result(), shop.done(draining)) == ("v1 v1", ["gate", "quick"])
        await paused.resume({interrupt.id: True})
        assert await paused.result() == "v1 1"
        before = await ticks()
        await eventually(has_ticked_again)
        async with Redis.from_url(new.redis_url) as redis:
            assert await redis.keys("*:turns:*")


async def test_a_runtime_that_is_frozen_through_a_migration_loses_no_run_and_repeats_no_tool(tmp_path):
    async with (
        Servers(tmp_path / "old", postgres=False) as old,
        Servers(tmp_path / "new", postgres=False) as new,
        Fleet(old, tmp_path, ack_wait=3) as fleet,
        Redis.from_url(old.redis_url) as redis,
    ):
        shop, client = await Workshop(fleet).install(), fleet.client
        frozen = await shop.at_gate(working := await shop.start("safe_gate", "quick"))

        async def has_invokes_in_hand():
            return (await shop.consumer())["num_ack_pending"] == len(invoked)

        await redis.client_pause(60_000, all=False)  # So that it freezes in the middle of admitting them.
        invoked = [await client.submit("agent:worker", [["quick"]], **options) for options in ({}, {"delay": 0.01})]
        await eventually(has_invokes_in_hand)
        frozen.freeze()
        await redis.client_kill_filter(_type="normal", skipme=True)
        await redis.client_unpause()
        await client.change(Change(hold=Migration(id="early")))  # So that the next runtime takes nothing.
        copier = await fleet.add("runtime")
        file = manifest(fleet, ON_REDIS, {"type": "redis", "url": new.redis_url})

        async def is_alone():
            return [each.id for each in (await client.status()).replicas if each.service == "runtime"] == [copier.id]

        await eventually(is_alone)
        # It is given no invoke after the move either, since it finds the new server full.
        async with Redis.from_url(new.redis_url) as target:
            await target.setrange("ballast", 100 * 2**20, "x")
            await target.config_set("maxmemory", int((await target.info("memory"))["used_memory"] / 0.93))
            moved = await fleet.cli("migrate", file)
            assert moved.returncode == 0, moved.stderr
            await copier.stop()
            await target.unlink("ballast")
        shop.open(working)
        frozen.thaw()

        await shop.drained()
        for run in (working, *invoked):
            assert (await client.get_run(run.run_id)).status == "completed"
            assert shop.done(run).count("quick") == 1
