"""Swaps of code leave the processes that outlast them level. `make bench ARGS=workers` makes many more."""

import os

import psutil

from tests.harness import Fleet, eventually
from tests.harness.bad_code import only_worker
from tests.harness.versions import version_of, versioned

SWAPS, WARM_UP = int(os.environ.get("HOTPLUG_TEST_SWAPS", 15)), 2


async def swap(fleet, versions):
    for version in versions:
        await fleet.client.apply(versioned(fleet, version))
        assert await version_of(await fleet.client.invoke("probe", "")) == version


async def census(fleet):
    await only_worker(fleet)
    supervisor = psutil.Process(fleet.runtimes[0].pid)
    await eventually(lambda: len(supervisor.children()) == 2, "the last worker and its guard to be left")
    streams = (await fleet.client.nats.jetstream("STREAM.LIST", {"subject": f"{fleet.namespace}.>"}))["streams"]
    processes = [psutil.Process(service.pid) for service in fleet.services]
    return {
        "consumers": {stream["config"]["name"]: stream["state"]["consumer_count"] for stream in streams},
        "children": [len(process.children(recursive=True)) for process in processes],
        "descriptors": [process.num_fds() for process in processes],
        "memory": [process.memory_info().rss for process in processes],
    }


async def test_code_swaps_leave_processes_memory_sockets_and_consumers_level(servers, tmp_path):
    async with Fleet(servers, tmp_path) as fleet:
        await swap(fleet, range(WARM_UP))
        before = await census(fleet)

        await swap(fleet, range(WARM_UP, WARM_UP + SWAPS))
        after = await census(fleet)

    assert any(before["consumers"].values())
    for level in ("children", "descriptors", "consumers"):
        assert after[level] == before[level]
    for then, now in zip(before["memory"], after["memory"], strict=True):
        assert now - then < 5 * 2**20
