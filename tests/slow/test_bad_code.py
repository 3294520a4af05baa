"""Code that hangs, or that kills each worker that it gets."""

import asyncio

import pytest

from hotplug.errors import ChangeRefused
from hotplug.service import presence
from tests.harness import Fleet, bad_code, eventually
from tests.harness.bad_code import only_worker
from tests.harness.workshop import Workshop


async def shop_of(fleet, **options):
    await bad_code.install(shop := Workshop(fleet), **options)
    return shop


async def test_imports_that_hang_are_killed_and_the_next_change_goes_through(servers, tmp_path):
    async with Fleet(servers, tmp_path, prepare_timeout=8) as fleet:
        shop = await shop_of(fleet)
        for hanging in (bad_code.HANGS, bad_code.HOLDS_THE_GIL):
            with pytest.raises(ChangeRefused, match=r"prepare_timeout|did not respond|gave no answer"):
                await bad_code.install(shop, on_load=hanging)
            await only_worker(fleet)

        await bad_code.install(shop, "v2")
        assert await (await shop.start("quick")).result() == "v2"


async def test_a_tool_that_swallows_cancellation_ends_at_its_timeout_and_its_worker_is_replaced(servers, tmp_path):
    async with Fleet(servers, tmp_path) as fleet:
        shop = await shop_of(fleet)
        before = await only_worker(fleet)
        await shop.at_gate(neighbour := await shop.start("gate", "quick"))

        assert (await (await shop.start("swallow")).result()).startswith("Error (timeout)")

        await eventually(lambda: "started the worker" in fleet.runtimes[0].log.partition("will be replaced")[2])
        shop.open(neighbour)
        assert await neighbour.result() == "v1 v1"
        await only_worker(fleet, other_than=before)


async def test_a_tool_that_blocks_the_loop_for_good_gets_its_worker_killed(servers, tmp_path):
    async with Fleet(servers, tmp_path, tool_timeout=1) as fleet:
        shop = await shop_of(fleet)

        assert (await (await shop.start("spin")).result()).startswith("Error (outcome_unknown)")
        assert "did not respond" in fleet.runtimes[0].log


async def test_a_crash_in_a_thread_is_put_down_to_its_run_among_a_hundred(servers, tmp_path):
    async with Fleet(servers, tmp_path) as fleet:
        shop = await shop_of(fleet)
        innocent = [await shop.start("safe_gate") for _ in range(100)]
        for run in innocent:
            await shop.at_gate(run)

        assert (await (await shop.start("segfault")).wait()).error.code == "limit_exceeded"

        async def together():
            return 100 in [each.runs for each in await fleet.workers()]

        await eventually(together)
        for run in innocent:
            shop.open(run)
        assert await asyncio.gather(*(run.result() for run in innocent)) == ["v1"] * 100


@pytest.mark.parametrize("fault", [bad_code.CRASHES, bad_code.HANGS], ids=["crash", "hang"])
async def test_a_replica_that_cannot_load_the_live_code_takes_the_change_that_mends_it(servers, tmp_path, fault):
    async with Fleet(servers, tmp_path, prepare_timeout=600) as fleet:
        on_load = f"if (FOLDER / 'broken').exists():\n    (FOLDER / 'met').touch()\n    exec({fault!r})\n"
        shop = await shop_of(fleet, on_load=on_load)
        fleet.write("broken", "")
        await fleet.runtimes[0].stop()
        runtime = fleet.start("runtime")
        await eventually((tmp_path / "met").exists)

        async def is_unready():
            state = runtime.id and await presence.find(fleet.client.nats, runtime.id)
            return state and not state.ready

        await eventually(is_unready)
        await bad_code.install(shop, "v2")

        assert await (await shop.start("quick")).result() == "v2"


async def test_a_killed_workers_run_goes_on_elsewhere_while_its_successor_still_loads_the_code(servers, tmp_path):
    async with Fleet(servers, tmp_path, runtimes=2, ack_wait=600, prepare_timeout=600) as fleet:
        shop = await shop_of(fleet, on_load="while (FOLDER / 'slow').exists():\n    time.sleep(0.05)\n")
        await shop.at_gate(run := await shop.start("safe_gate"))
        fleet.write("slow", "")

        bad_code.kill_worker_of(shop, run)

        await shop.at_gate(run, times=2)
        (tmp_path / "slow").unlink()
        shop.open(run)
        assert await run.result() == "v1"


async def test_old_workers_are_capped_and_every_run_still_ends_on_its_own_code(servers, tmp_path):
    async with Fleet(servers, tmp_path, max_old_workers=1) as fleet:
        shop, runs = Workshop(fleet), []
        for version in range(3):
            await bad_code.install(shop, f"v{version}")
            runs.append(await shop.start("refund", "slow"))
            await runs[-1].wait()
        await bad_code.install(shop, "last")
        await only_worker(fleet)

        for run in runs:
            await run.resume({each.id: True for each in (await run.info()).interrupts})
        results = asyncio.gather(*(run.result() for run in runs))
        most = 0
        while not results.done():
            most = max(most, len(fleet.runtimes[0].workers))
            await asyncio.wait([results], timeout=0.05)

        assert results.result() == ["v0 v0", "v1 v1", "v2 v2"]
        assert most <= 3, "the live worker, an old one, and one that is exiting"
