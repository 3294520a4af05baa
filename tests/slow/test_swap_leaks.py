"""Swaps of code leave every process level. `make bench ARGS=workers` makes many more."""

import json
import os

from tests.harness import Fleet
from tests.harness.bad_code import only_worker

SWAPS, WARM_UP = int(os.environ.get("HOTPLUG_TEST_SWAPS", 20)), 3
CODE = """
import asyncio, gc, linecache, logging, os, socket, sys
from typing import Optional
from pydantic import BaseModel
from hotplug import Context

log = logging.getLogger(__name__)
VERSION, BALLAST = {}, os.urandom(200_000)

class Query(BaseModel):
    def size(self):
        return len(BALLAST)

async def connection():
    with socket.socket() as held:
        yield held

async def census(ctx: Context, query: Optional[Query] = None):
    if not ctx.context:
        return VERSION
    gc.collect()
    counts = [len(each) for each in (sys.modules, sys.meta_path, linecache.cache, logging.root.manager.loggerDict)]
    return {{"tables": counts, "tasks": len(asyncio.all_tasks()), "objects": len(gc.get_objects())}}
"""
MANIFEST = {
    "resources": {"connection": {"type": "python", "target": "code.py:connection"}},
    "tools": {"census": {"type": "python", "target": "code.py:census", "resources": ["connection"]}},
    "chat_providers": {
        "default": {"type": "scripted", "replies": [{"tool_calls": [{"name": "census"}]}, "{{result}}"]}
    },
    "agents": {"census": {"tools": ["census"]}},
}


async def swap(fleet, versions):
    for version in versions:
        fleet.write("code.py", CODE.format(version))
        await fleet.apply(MANIFEST)
        assert await (await fleet.client.invoke("census", "")).result() == str(version)


async def census(fleet):
    await only_worker(fleet)
    inside = json.loads(await (await fleet.client.invoke("census", "", context={"count": True})).result())
    streams = (await fleet.client.nats.jetstream("STREAM.LIST", {"subject": f"{fleet.namespace}.>"}))["streams"]
    processes = [process for service in fleet.services for process in service.processes]
    return inside | {
        "consumers": {stream["config"]["name"]: stream["state"]["consumer_count"] for stream in streams},
        "processes": [len(process.children(recursive=True)) for process in processes],
        "descriptors": [process.num_fds() for process in processes],
        "memory": [process.memory_info().rss for process in processes],
    }


async def test_code_swaps_leave_memory_modules_sockets_and_consumers_level(servers, tmp_path):
    async with Fleet(servers, tmp_path) as fleet:
        await swap(fleet, range(WARM_UP))
        before = await census(fleet)

        await swap(fleet, range(WARM_UP, WARM_UP + SWAPS))
        after = await census(fleet)

    print(before, after)
    assert any(before["consumers"].values())
    for level in ("tables", "processes", "descriptors", "consumers"):
        assert after[level] == before[level]
    assert after["tasks"] <= before["tasks"] + 5
    assert after["objects"] < before["objects"] + 1000
    for then, now in zip(before["memory"], after["memory"], strict=True):
        assert now - then < 20 * 2**20
