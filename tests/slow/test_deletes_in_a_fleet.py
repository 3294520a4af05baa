"""What a refused invoke leaves in NATS, and deletes whose runtime is lost."""

import asyncio
import json
from datetime import timedelta

import pytest
from redis.asyncio import Redis

from hotplug import errors
from hotplug.nats import jetstream, large_payloads, pulse
from hotplug_registry.unused_parts import remove_unused_parts
from tests.harness import Fleet, Servers, eventually
from tests.harness.workshop import Workshop

LARGE = 2 * 2**20


async def letters_in_parts(nats):
    parts = [part.data async for part in jetstream.messages(nats, "input", nats.names.subject("input.>"))]
    return {letter for letter in "abcd" for data in parts if letter.encode() * 100 in data}


async def test_parts_stay_only_for_a_queued_invoke_or_a_dead_letter(servers, tmp_path):
    async with Fleet(servers, tmp_path, max_queued=1) as fleet:
        client, nats = (await Workshop(fleet).install()).client, fleet.client.nats
        invalid = json.dumps({"input": "a" * LARGE, "user": "ada", "priority": "none"}).encode()
        subject = nats.names.invoke("agent:worker", "t")
        await nats.store(subject, await large_payloads.pack(nats, "input", invalid))
        await eventually(client.dead_letters)
        await fleet.runtimes[0].stop()
        await large_payloads.pack(nats, "input", b"b" * LARGE)  # Its caller dies here.
        await remove_unused_parts(nats)
        assert await letters_in_parts(nats) == {"a", "b"}
        await remove_unused_parts(nats, time_to_invoke=timedelta(0))
        assert await letters_in_parts(nats) == {"a"}

        queued = await client.submit("agent:worker", "c" * LARGE)
        with pytest.raises(errors.LimitExceeded, match="queue is full"):
            await client.submit("agent:worker", "d" * LARGE)
        await remove_unused_parts(nats)
        assert await letters_in_parts(nats) == {"a", "c"}

        await fleet.add("runtime")
        assert await queued.result() == "c" * LARGE
        await client.delete_thread("t", user="ada")
        assert "a" not in await letters_in_parts(nats)


@pytest.mark.parametrize("blow", ["kill", "freeze"])
async def test_a_delete_waits_for_a_slow_runtime_and_asks_another_when_that_is_lost(tmp_path, monkeypatch, blow):
    async with (
        Servers(tmp_path / "servers", postgres=False) as servers,
        Fleet(servers, tmp_path, ack_wait=20) as fleet,
        Redis.from_url(servers.redis_url) as redis,
    ):
        shop, client, first = await Workshop(fleet).install(), fleet.client, fleet.runtimes[0]
        monkeypatch.setattr(client, "_patience", 60)  # NATS gives half of all tries to the frozen runtime.
        await (run := await shop.start("keep", run_id="reused")).result()
        requests = await fleet.nats.subscribe(client.nats.names.api("runs.delete"))
        await fleet.nats.flush()
        await redis.client_pause(60_000, all=False)

        deleting = asyncio.create_task(client.delete_run(run.run_id))
        pulses = await fleet.nats.subscribe((await requests.next_msg(30)).headers[pulse.HEADER])
        for _ in range(int(pulse.MAX_SILENCE / pulse.INTERVAL) + 2):
            await pulses.next_msg(30)
        assert not deleting.done()
        getattr(first, blow)()
        await redis.client_unpause()
        await fleet.add("runtime")

        await asyncio.wait_for(deleting, 60)
        with pytest.raises(errors.NotFound, match="was deleted"):
            await run.info()
        if blow == "freeze":  # It still has the request, and must not delete the next run with that id.

            async def has_run_again():
                return (await run.info()).finished

            await client.submit("agent:worker", "Again", run_id="reused")
            await eventually(has_run_again)
            first.thaw()
            await fleet.ready(first)
            await first.stop()
            assert (await run.info()).output == "Again"


async def test_a_full_server_of_any_store_stops_the_intake(tmp_path):
    async with (
        Servers(tmp_path / "main", postgres=False) as main,
        Servers(tmp_path / "other", postgres=False) as other,
        Fleet(main, tmp_path, ack_wait=2) as fleet,
        Redis.from_url(other.redis_url) as redis,
    ):

        async def shortages():
            return " ".join((await fleet.client.status()).shortages)

        await fleet.apply({"session_stores": {"default": {"type": "redis", "url": other.redis_url}}}, abandon_data=True)
        assert not await shortages()
        await redis.config_set("maxmemory", 1)
        assert "Redis is 100% full" in await eventually(shortages)
