"""Redis dies under runs in flight, and its copy at another address takes its place."""

import asyncio

from redis.asyncio import Redis

from hotplug.types.ids import STORE_KINDS
from tests.harness import Fleet, Servers, eventually
from tests.harness.servers import redis_only
from tests.harness.workshop import Workshop


@redis_only
async def test_runs_that_wait_for_a_replaced_store_go_on_in_its_successor(tmp_path):
    async with (
        Servers(tmp_path / "old", redis_options=["--repl-diskless-sync-delay", "0"]) as old,
        Servers(tmp_path / "new") as new,
        Fleet(old, tmp_path, ack_wait=2) as fleet,
        Redis.from_url(new.redis_url) as redis,
    ):

        async def in_sync():
            return (await redis.info("replication"))["master_link_status"] == "up"

        shop = await Workshop(fleet).install()
        run, next_turn = await shop.start("safe_gate", "quick", thread_id="t"), await shop.start("quick", thread_id="t")
        await shop.at_gate(run), await eventually(next_turn.info)
        await redis.replicaof("127.0.0.1", old.redis_port)
        await eventually(in_sync)
        await redis.replicaof("no", "one")
        old.redis.kill()
        shop.open(run)

        moved = {"default": {"type": "redis", "url": new.redis_url}}
        await fleet.apply({f"{kind}s": moved for kind in STORE_KINDS if kind != "artifact_store"})

        async with asyncio.timeout(30):
            assert (await run.result(), await next_turn.result()) == ("v1 v1", "v1")
