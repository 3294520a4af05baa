"""Heartbeats expire while NATS stalls, though no connection breaks and every replica is alive."""

import asyncio
from contextlib import aclosing, asynccontextmanager

import pytest

from hotplug.nats.connection import NatsConnection
from hotplug.nats.monitor import ConnectionMonitor
from hotplug.types.revisions import Change, Migration
from hotplug.types.settings import Settings
from tests.harness import Fleet, Servers, eventually
from tests.harness.fleet import HOTPLUG
from tests.harness.processes import Process
from tests.harness.workshop import Workshop

ACK_WAIT = 6
"""A stall of this length is too short for a client to leave the server."""


@pytest.fixture
async def fleet(tmp_path):
    async with Servers(tmp_path) as servers, Fleet(servers, tmp_path, runtimes=2, ack_wait=ACK_WAIT) as fleet:
        yield fleet


@asynccontextmanager
async def after_a_stall(fleet, late):
    """In the block, NATS is back and the runtime `late` has no heartbeat. The lengths are what is under test."""
    late.freeze()
    fleet.servers.nats.freeze()
    await asyncio.sleep(ACK_WAIT + 0.2)
    fleet.servers.nats.thaw()
    yield
    await asyncio.sleep(ACK_WAIT / 6)
    late.thaw()


async def busy_runtime(fleet):
    """Returns a runtime that is in the middle of a tool, and a function that lets the tool end."""
    shop = await Workshop(fleet).install()
    run = await shop.start("gate")
    return await shop.at_gate(run), lambda: shop.open(run)


async def stages(fleet):
    """How far each runtime that has seen a hold has come."""
    return {each.id: each.migration.stage for each in (await fleet.client.status()).replicas if each.migration}


async def both_have_seen_the_hold(fleet):
    async def seen():
        return len(await stages(fleet)) == 2

    await eventually(seen)


async def test_a_change_waits_for_a_replica_whose_heartbeat_is_late(fleet):
    async with after_a_stall(fleet, late=fleet.runtimes[1]):
        model = {"type": "scripted", "replies": ["Hello"]}
        applying = asyncio.create_task(fleet.client.register("chat_provider:default", model))

    assert {verdict.replica for verdict in (await applying).verdicts} == {each.id for each in fleet.runtimes}


async def test_a_migration_copies_nothing_while_a_busy_runtime_has_no_heartbeat(fleet):
    busy, _ = await busy_runtime(fleet)
    (copier,) = [each for each in fleet.runtimes if each is not busy]
    await fleet.client.change(Change(hold=Migration(id="m", copier=copier.id)))
    await both_have_seen_the_hold(fleet)

    async with after_a_stall(fleet, late=busy):
        pass

    await both_have_seen_the_hold(fleet)
    assert (await stages(fleet))[copier.id] == "still"


async def test_hold_does_not_return_while_a_busy_runtime_has_no_heartbeat(fleet):
    busy, end_tool = await busy_runtime(fleet)
    holding = Process([*HOTPLUG, "hold"], fleet.folder / "hold.log", fleet.env)
    try:
        await both_have_seen_the_hold(fleet)

        async with after_a_stall(fleet, late=busy):
            pass
        await asyncio.sleep(ACK_WAIT)  # By now, each status that was read in that time has reached the command.

        assert "The fleet is still" not in holding.log
        end_tool()
        await eventually(lambda: "The fleet is still" in holding.log)
    finally:
        holding.kill()


@pytest.mark.parametrize("nats_was_away", [False, True])
async def test_a_process_that_had_to_wait_for_nats_does_not_trust_heartbeats_at_once(tmp_path, nats_was_away):
    async with Servers(tmp_path) as servers:
        monitor = ConnectionMonitor(Settings(nats_url=servers.nats_url, ack_wait=3600), "test")
        if nats_was_away:
            servers.nats.freeze()
        connecting = asyncio.create_task(NatsConnection.connect(monitor, patience=None))
        if nats_was_away:
            await monitor.failed.wait()
            servers.nats.thaw()

        async with aclosing(await connecting):
            assert monitor.trusts_heartbeats is not nats_was_away
