"""The Node example, against a fleet."""

import asyncio
import json
import os
import shutil
import subprocess
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from tests.harness import Fleet
from tests.plugins.publishers.support import logged

EXAMPLE = Path(__file__).parents[2] / "examples" / "node"
MANIFEST = """
chat_providers:
  default: {type: scripted, replies: [{tool_calls: [{name: wait}]}, "Back again."]}
  large: {type: scripted, replies: [{tool_calls: [{name: large}]}, "Done."]}
tools:
  wait: {type: python, target: "tools.py:wait", idempotent: true}
  large: {type: python, target: "tools.py:large"}
agents:
  waiter: {tools: [wait]}
  bulky: {model: large, tools: [large]}
"""
TOOLS = """
import asyncio, pathlib
from hotplug import Context

async def wait(ctx: Context) -> str:
    if not (mark := pathlib.Path("called")).exists():
        mark.touch()
        ctx.emit("test.waiting")
        await asyncio.Event().wait()
    return "second time"

def large() -> str:
    return "é" * 2**20
"""


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    assert shutil.which("npm"), "This test needs Node.js 18 or later, and npm."
    folder = shutil.copytree(EXAMPLE, tmp_path_factory.mktemp("node") / "example")
    subprocess.run(["npm", "install", "--no-audit", "--no-fund", "--prefer-offline"], cwd=folder, check=True)
    return folder


@pytest.fixture(scope="module")
async def fleet(servers, tmp_path_factory):
    async with Fleet(servers, tmp_path_factory.mktemp("fleet"), runtimes=2, ack_wait=2) as fleet:
        fleet.write("tools.py", TOOLS)
        await fleet.apply(MANIFEST)
        yield fleet


@asynccontextmanager
async def follow(example, fleet, agent):
    options = {"cwd": example, "env": os.environ | fleet.env, "stdout": subprocess.PIPE, "limit": 2**23}
    node = await asyncio.create_subprocess_exec("node", "follow.js", agent, "Hello", **options)
    try:
        yield node
    finally:
        if node.returncode is None:
            node.kill()


async def test_it_follows_a_run_across_a_takeover(example, fleet):
    events = []
    async with follow(example, fleet, "waiter") as node:
        async for line in node.stdout:
            events.append(event := json.loads(line))
            if event["kind"] == "test.waiting":
                (await fleet.owner(event["run"]["run_id"])).kill()
        assert await node.wait() == 0

    assert (events[-1]["attempt"], events[-1]["payload"]["output"]) == (2, "Back again.")
    assert events == await logged(fleet.client, events[0]["run"]["run_id"])


async def test_it_fetches_an_event_that_is_too_large_for_a_message(example, fleet):
    async with follow(example, fleet, "bulky") as node:
        events = [json.loads(line) async for line in node.stdout]
        assert await node.wait() == 0

    assert [each["payload"]["output"] == "é" * 2**20 for each in events if each["kind"] == "tool.completed"] == [True]


async def test_it_exits_with_1_when_the_run_fails(example, fleet):
    async with follow(example, fleet, "nobody") as node:
        events = [json.loads(line) async for line in node.stdout]
        assert await node.wait() == 1

    assert events[-1]["payload"]["error"]["code"] == "component_not_found"
