"""Run trees and graphs on real services, through kills and a restart of everything."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

from hotplug.events.tree import build_tree
from tests.harness import Fleet, Servers, eventually

RESEARCH = Path(__file__).parents[2] / "examples" / "research"
PHASES = ("plan", "search", "map", "loop", "publish")

SUPPORT = """
chat_providers:
  default: {type: scripted, replies: [{tool_calls: [{name: lookup_user, arguments: {id: 7}}]}, "Dear {{result}}"]}
tools:
  lookup_user: {type: python, target: "support.py:lookup_user"}
  search: {type: python, target: "support.py:find"}
agents:
  support_agent: {type: python, target: "support.py:support"}
  draft_agent: {tools: [lookup_user]}
graphs:
  retrieval_graph:
    nodes:
      search: {tool: search, input: {words: [b, a]}}
      rerank: {tool: search, input: {words: =sort(search)}}
    output: =rerank
"""
SUPPORT_CODE = """
import asyncio

def lookup_user(id: int):
    return "Ada"

def find(words: list[str]):
    return words

async def support(input, ctx):
    return await asyncio.gather(ctx.graph("retrieval_graph", input), ctx.agent("draft_agent", input, tags=["draft"]))
"""

WATCHED = '''
"""The example's tools, and a context adapter for its agents. Each logs its call, and one waits in each phase."""
import asyncio, json
from pathlib import Path
import tools
from hotplug import Context

HERE = Path(FOLDER)

async def watch(ctx, phase):
    with (HERE / "calls").open("a") as log:
        log.write(json.dumps([ctx.run.run_id, ctx.run.span_id]) + "\\n")
    while phase and (HERE / "hold").read_text() == phase:
        (HERE / f"held-{phase}").touch()
        await asyncio.sleep(0.02)

async def agent(messages, ctx):
    text = messages[0].text
    phase = "plan" if text == "Why?" else "map" if text == tools.PAPERS[1] else "loop" if "feedback" in text else None
    await watch(ctx, phase)

async def search(q: str, ctx: Context):
    await watch(ctx, None)
    return await tools.search(q)

async def arxiv(q: str, ctx: Context):
    await watch(ctx, "search")
    return await tools.arxiv(q)

async def check(text: str, ctx: Context):
    await watch(ctx, None)
    return await tools.check(text)

async def publish(text: str, ctx: Context):
    await watch(ctx, "publish")
    return await tools.publish(text, ctx)
'''


@pytest.fixture(scope="module")
async def fleet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("graphs")
    settings = {"ack_wait": 1.5, "max_takeovers": 20}  # A busy machine adds takeovers to those that the test causes.
    async with Servers(folder / "servers") as servers, Fleet(servers, folder, runtimes=2, **settings) as fleet:
        yield fleet


async def test_a_tree_of_parallel_children_is_rebuilt_from_its_events(fleet):
    fleet.write("support.py", SUPPORT_CODE)
    await fleet.apply(SUPPORT)
    run = await fleet.client.invoke("support_agent", "Hello", tags=["web"])

    root = build_tree([event async for event in run.events()])

    assert await run.result() == [["a", "b"], "Dear Ada"]
    assert root.outline().splitlines() == [
        "root run: support_agent",
        "  child run: retrieval_graph",
        "    node: search",
        "      tool: search",
        "    node: rerank",
        "      tool: search",
        "  child run: draft_agent",
        "    model: default",
        "    tool: lookup_user",
        "    model: default",
    ]
    draft = await fleet.client.get_run(root.children[1].run_id)
    assert (draft.parent_run_id, draft.tags, draft.usage) == (run.run_id, ("web", "draft"), (await run.info()).usage)
    assert "└── child run: draft_agent  completed" in (await fleet.cli("events", run.run_id, "--tree")).stdout


async def apply_watched_research(fleet):
    shutil.copy(RESEARCH / "tools.py", fleet.folder)
    fleet.write("watched.py", WATCHED.replace("FOLDER", repr(str(fleet.folder))))
    manifest = yaml.safe_load((RESEARCH / "hotplug.yaml").read_text().replace("tools.py:", "watched.py:"))
    manifest["context_adapters"] = {"watch": {"type": "python", "target": "watched.py:agent"}}
    for agent in manifest["agents"].values():
        agent["context_adapters"] = ["watch"]
    await fleet.ready(*fleet.runtimes)
    await fleet.apply(manifest, prune=True)


async def restart_everything(fleet):
    servers, services = fleet.servers, [service for service in fleet.services if service.alive]
    for process in (*services, servers.nats, servers.redis):
        process.kill()
    for process in (servers.nats, servers.redis, *services):
        process.start()
    await fleet.ready(*services)


async def test_research_survives_a_kill_in_each_phase_and_a_restart_and_repeats_nothing_finished(fleet):
    await apply_watched_research(fleet)
    fleet.write("hold", PHASES[0])
    run = await fleet.client.invoke("research", "Why?")
    finished_by_call = {}

    def calls():
        return [json.loads(line) for line in (fleet.folder / "calls").read_text().splitlines()]

    async def note_what_is_finished():
        spans = build_tree((await fleet.client.read_events(run.run_id)).events).walk()
        done = {span.run_id if span.kind == "run" else span.id for span in spans if span.status == "completed"}
        finished_by_call[len(calls())] = done

    for phase, following in zip(PHASES, (*PHASES[1:], ""), strict=True):
        if phase == "publish":
            (review,) = (await run.wait()).interrupts
            await note_what_is_finished()
            await restart_everything(fleet)
            await eventually(lambda: run.resume({review.id: {"ok": True}}))  # noqa: B023
        await eventually((fleet.folder / f"held-{phase}").exists, f"the run to reach {phase}")
        await note_what_is_finished()
        (await fleet.owner(run.run_id)).kill()
        fleet.write("hold", following)
        if phase not in ("loop", "publish") or not fleet.runtimes:
            fleet.start("runtime")

    output = await run.result()
    assert (output["published"], "Sources:" in output["text"]) == ("report.txt", True)
    assert (await run.info()).attempt >= len(PHASES) + 2
    for position, finished in finished_by_call.items():
        assert not finished.intersection(each for call in calls()[position:] for each in call)
    nodes = [event async for event in run.events() if event.kind == "graph.node_completed"]
    assert len({event.run.span_id for event in nodes}) == len(nodes) == 7 + 2 * 3
