"""An agent of each framework, sent as files, outlasts `kill -9` in the middle of a tool and takes a canary."""

import asyncio
from pathlib import Path

from tests.harness import Fleet

APPS = Path(__file__).parents[1] / "plugins/frameworks/apps"
TYPES = ("pydantic_ai", "openai_agents", "langgraph")
TOOLS = """
import asyncio, pathlib

FOLDER = pathlib.Path({folder!r})

async def charge() -> str:
    with (FOLDER / "charges").open("a") as log:
        log.write("charged\\n")
    return {result!r}

async def look() -> str:
    while not (FOLDER / "open").exists():
        await asyncio.sleep(0.02)
    return "seen"
"""


def write_apps(fleet, result):
    """The apps of the other tests, with tools whose effects show across processes."""
    fleet.write("common.py", (APPS / "common.py").read_text() + TOOLS.format(folder=str(fleet.folder), result=result))
    for type in TYPES:
        source = (APPS / f"{type}.py").read_text()
        source = source.replace("from tests.plugins.frameworks.apps import", "import")
        fleet.write(f"{type}_app.py", source.replace("tests.plugins.frameworks.apps.", ""))
    tools = {"look": {"idempotent": True}}
    return {"agents": {type: {"type": type, "target": f"{type}_app.py:make", "tools": tools} for type in TYPES}}


async def until_charged(run):
    async for event in run.events():
        if event.kind == "tool.completed":
            return


async def test_a_killed_runtimes_runs_go_on_in_the_middle_and_a_canary_carries_their_threads_on(servers, tmp_path):
    async with Fleet(servers, tmp_path, runtimes=1) as fleet:
        await fleet.apply(write_apps(fleet, "old"))
        runs = [await fleet.client.invoke(type, "charge look", thread_id=type) for type in TYPES]
        await asyncio.gather(*map(until_charged, runs))
        fleet.runtimes[0].kill()
        fleet.write("open", "")
        await fleet.add("runtime")

        assert [await run.result() for run in runs] == ["Turn 1: old, seen"] * 3
        assert (tmp_path / "charges").read_text() == "charged\n" * 3

        await fleet.apply(write_apps(fleet, "new"), canary=100)
        runs = [await fleet.client.invoke(type, "charge", thread_id=type) for type in TYPES]
        assert [await run.result() for run in runs] == ["Turn 2: new"] * 3
