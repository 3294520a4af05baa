"""Usage and budgets in PostgreSQL, through a crash, a flushed Redis and retention."""

from redis.asyncio import Redis

from tests.harness import Fleet, Servers, eventually, metered
from tests.harness.servers import needs_postgres


@needs_postgres
async def test_a_lost_call_is_charged_and_nothing_is_forgotten(tmp_path):
    async with (
        Servers(tmp_path / "servers", postgres=True) as servers,
        Fleet(servers, tmp_path, runtimes=2, ack_wait=2, sweep_interval=1, retention=3) as fleet,
    ):
        client = fleet.client

        async def all_have_expired():
            return not (await client.runs()).runs

        async def call():
            return await (await client.invoke("metered", "acme 0", tenant="acme")).wait()

        await metered.install(fleet, default={"budget": {"tokens": 400, "per": "month"}})
        crashed = await client.invoke("metered", "acme 3", tenant="acme")
        await eventually(lambda: metered.calls_made(fleet, "acme") == 1)
        (await fleet.owner(crashed.run_id)).kill()
        assert (await crashed.wait()).attempt == 2

        async with Redis.from_url(servers.redis_url) as redis:
            await redis.flushall()
        assert [(await call()).status for _ in range(2)] == ["completed"] * 2
        assert "400 of 400 tokens" in (await call()).error.message  # A quarter is for the call that was lost.
        await eventually(all_have_expired)

        [row] = (await client.usage()).rows
        assert (row.key, row.runs, row.input_tokens, row.output_tokens, row.cost_usd) == ("acme", 4, 60, 240, 0.3)
