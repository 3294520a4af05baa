"""A fleet through a provider's outage."""

from redis.asyncio import Redis

from hotplug.stores.redis.keys import Keys
from tests.harness import Fleet, eventually
from tests.harness.moody_provider import MoodyProvider

RUNS = 30


async def test_runs_wait_for_a_provider_through_a_flushed_scheduler_and_a_crash(servers, tmp_path):
    async with MoodyProvider(50) as provider, Fleet(servers, tmp_path, runtimes=2, sweep_interval=1) as fleet:

        async def all_wait():
            status = (await fleet.client.status()).providers["moody"]
            return (status.state, status.waiting) == ("shut", RUNS)

        await fleet.apply(provider.sections(rate_limit={"requests": 3000}))
        provider.is_down = True
        runs = [await fleet.client.invoke("batch", str(number), thread_id=f"t{number}") for number in range(RUNS)]
        next_turn = await fleet.client.invoke("batch", "next", thread_id="t0")
        await eventually(all_wait)
        impatient = await fleet.client.invoke("chat", "Hi", config={"fail_fast": True})
        assert (await impatient.wait()).error.code == "provider_unavailable"

        async with Redis.from_url(servers.redis_url) as redis:
            await redis.delete(*Keys(fleet.namespace).scheduler)
        await eventually(all_wait)
        assert "next" not in [call.text for call in provider.calls]
        fleet.runtimes[0].kill()
        provider.is_down = False

        assert [await run.result() for run in runs] == [str(number) for number in range(RUNS)]
        assert await next_turn.result() == "next"
