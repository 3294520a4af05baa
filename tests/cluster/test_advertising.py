"""What the cluster tells its clients of itself."""

import asyncio
import json

from tests.cluster.topologies import NatsCluster, running


async def test_clients_are_told_of_no_address_that_a_pod_could_lose(tmp_path, secrets):
    async with running(NatsCluster(tmp_path, secrets)) as cluster:
        for node in cluster.nodes.values():
            reader, writer = await asyncio.open_connection(*node.local("0.0.0.0:4222").split(":"))
            info = json.loads((await reader.readline()).removeprefix(b"INFO "))
            writer.close()

            assert (info["cluster"], info.get("connect_urls")) == ("hotplug", None)
