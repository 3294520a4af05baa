"""An `async def` tool that blocks the event loop stops its runtime's heartbeats in NATS, while it goes on working."""

import asyncio

import pytest

from hotplug.types.revisions import Change, Migration
from tests.harness import Fleet, eventually
from tests.harness.fleet import HOTPLUG
from tests.harness.processes import Process
from tests.harness.workshop import Workshop

WATCH_SECONDS = 5
"""How long a test watches for something that must not happen."""


async def block_a_runtime(fleet):
    """Returns once that runtime's heartbeat has expired, with a function that lets the tool end."""
    shop = await Workshop(fleet).install()
    run = await shop.start("blocking")
    blocked = await shop.at_gate(run)

    async def is_missing():
        return blocked.id not in {each.id for each in (await fleet.client.status()).replicas}

    await eventually(is_missing)
    return blocked, lambda: shop.open(run)


@pytest.mark.parametrize("runtimes", [1, 2])
async def test_hold_waits_for_a_tool_that_blocks_its_runtime(servers, tmp_path, runtimes):
    async with Fleet(servers, tmp_path, runtimes=runtimes) as fleet:
        _, end_tool = await block_a_runtime(fleet)
        holding = Process([*HOTPLUG, "hold"], tmp_path / "hold.log", fleet.env)

        async def is_held():
            return (await fleet.client.status()).migration

        try:
            await eventually(is_held)
            await asyncio.sleep(WATCH_SECONDS)
            assert "The fleet is still" not in holding.log
            assert "may be missing" in (await fleet.cli("status")).stdout

            end_tool()
            await eventually(lambda: "The fleet is still" in holding.log)
        finally:
            end_tool()
            holding.kill()


async def test_a_migration_copies_nothing_while_a_tool_blocks_another_runtime(servers, tmp_path):
    async with Fleet(servers, tmp_path, runtimes=2) as fleet:
        blocked, end_tool = await block_a_runtime(fleet)
        (copier,) = [each for each in fleet.runtimes if each is not blocked]

        async def copier_is_at(stage):
            replicas = (await fleet.client.status()).replicas
            return any(each.id == copier.id and each.migration and each.migration.stage == stage for each in replicas)

        try:
            await fleet.client.change(Change(hold=Migration(id="m", copier=copier.id)))
            await asyncio.sleep(WATCH_SECONDS)
            assert await copier_is_at("still")
        finally:
            end_tool()
        await eventually(lambda: copier_is_at("done"))


async def test_hold_does_not_wait_for_a_runtime_that_was_killed(servers, tmp_path):
    async with Fleet(servers, tmp_path) as fleet:
        blocked, _ = await block_a_runtime(fleet)
        blocked.kill()

        assert "The fleet is still" in (await fleet.cli("hold")).stdout
