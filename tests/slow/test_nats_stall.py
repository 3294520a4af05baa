"""Heartbeats expire while NATS stalls, though no connection breaks and every replica is alive."""

import asyncio

from tests.harness import Fleet
from tests.harness.servers import Servers

ACK_WAIT = 6
"""A stall of this length is too short for a client to leave the server."""


async def test_a_change_just_after_a_stall_waits_for_a_replica_whose_heartbeat_is_late(tmp_path):
    async with Servers(tmp_path) as servers, Fleet(servers, tmp_path, runtimes=2, ack_wait=ACK_WAIT) as fleet:
        late = fleet.runtimes[1]
        late.freeze()
        servers.nats.freeze()
        await asyncio.sleep(ACK_WAIT + 0.2)  # The stall's length is what is under test.
        servers.nats.thaw()

        model = {"type": "scripted", "replies": ["Hello"]}
        applying = asyncio.create_task(fleet.client.register("chat_provider:default", model))
        await asyncio.wait([applying], timeout=ACK_WAIT / 6)
        late.thaw()

        assert {verdict.replica for verdict in (await applying).verdicts} == {each.id for each in fleet.runtimes}
