"""NATS loses its disk, Redis is flushed or fails over, and servers have limits of their own."""

import shutil

import pytest
from redis.asyncio import Redis

from hotplug import errors
from hotplug.nats import jetstream
from tests.harness import Fleet, Servers, eventually
from tests.harness.servers import redis_only
from tests.harness.workshop import Workshop


async def test_after_nats_lost_its_disk_a_paused_run_gets_its_own_code_or_fails_with_the_cause(tmp_path):
    async with Servers(tmp_path / "servers") as servers, Fleet(servers, tmp_path, ack_wait=2) as fleet:
        shop = await Workshop(fleet).install("v1")
        runs = [await shop.start("refund"), await shop.start("refund")]
        approvals = [{(await run.wait()).interrupts[0].id: True} for run in runs]
        for process in (*fleet.services, servers.nats):
            process.kill()
        shutil.rmtree(servers.folder / "jetstream")
        servers.nats.start()
        await fleet.ready(fleet.start("registry"), fleet.start("runtime"))

        await shop.install("other code")
        await runs[0].resume(approvals[0])
        with pytest.raises(errors.NotFound, match=r"(?i)revision 1"):
            await runs[0].result()

        await shop.install("v1")
        await shop.install("other code")
        await runs[1].resume(approvals[1])
        assert await runs[1].result() == "v1"
        assert (shop.done(runs[0]), shop.done(runs[1])) == ([], ["quick"])


@redis_only
async def test_a_flush_of_redis_fails_a_running_run_and_runs_no_tool_again(tmp_path):
    async with (
        Servers(tmp_path / "servers") as servers,
        Fleet(servers, tmp_path, runtimes=2, ack_wait=2) as fleet,
        Redis.from_url(servers.redis_url) as redis,
    ):
        shop = await Workshop(fleet).install()
        run = await shop.start("quick", "gate", "quick")
        await shop.at_gate(run)

        async def is_acknowledged():
            return not (await jetstream.stream_state(shop.client.nats, "invoke"))["messages"]

        await eventually(is_acknowledged)

        await redis.flushall()

        assert (await eventually(lambda: shop.client.run(run.run_id).wait())).error.code == "data_loss"
        assert await (await shop.start("quick")).result() == "v1"
        assert shop.done(run) == ["quick", "gate"]


@redis_only
async def test_an_invoke_stays_in_nats_until_a_replica_of_redis_has_its_record(tmp_path):
    async with (
        Servers(tmp_path / "master", redis_options=["--repl-diskless-sync-delay", "0"]) as master,
        Servers(tmp_path / "replica", redis_options=["--replicaof", "127.0.0.1", str(master.redis_port)]) as replica,
        Fleet(master, tmp_path) as fleet,
        Redis.from_url(master.redis_url) as redis,
    ):

        async def in_sync():
            return (await redis.info("replication")).get("slave0", {}).get("state") == "online"

        shop = await Workshop(fleet).install()
        await eventually(in_sync)
        replica.redis.freeze()
        try:
            assert await (await shop.start("quick")).result() == "v1"
            assert (await jetstream.stream_state(shop.client.nats, "invoke"))["messages"] == 1
        finally:
            replica.redis.thaw()

        await shop.drained()


async def test_a_fleet_works_in_an_account_with_small_batches_that_wants_each_streams_size(tmp_path):
    (tmp_path / "nats.conf").write_text(
        """
        jetstream { limits { max_request_batch: 5 } }
        accounts { small { jetstream { max_file: 2G, max_mem: 1M, max_bytes_required: true }, users: [{user: u}] } }
        no_auth_user: u
        """
    )
    async with (
        Servers(tmp_path / "servers", nats_options=["-c", str(tmp_path / "nats.conf")]) as servers,
        Fleet(servers, tmp_path, publishers=1) as fleet,
    ):
        shop = await Workshop(fleet).install()
        await fleet.apply({"event_publishers": {"audit": {"type": "jetstream", "stream": "AUDIT", "subject": "audit"}}})

        runs = [await shop.start("keep") for _ in range(20)]

        assert [await run.result() for run in runs] == ["1"] * 20
        assert await shop.client.artifact(runs[0].run_id, "note.txt") == b"kept"

        async def is_published():
            return await fleet.nats.jsm().get_last_msg("AUDIT", f"audit.{runs[-1].run_id}.>")

        async def has_no_lag():
            return not (await shop.client.status()).publishers["audit"]["lag"]

        await eventually(has_no_lag)
        assert await is_published()
