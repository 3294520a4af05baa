"""A thread in a real fleet, against a server that refuses whatever the real APIs would."""

import json

import pytest

from hotplug import errors
from tests.harness import Fleet
from tests.plugins.providers.server import KEY, ModelServer, Refuse, Say

TOOLS = """
import asyncio

def add(a: int, b: int) -> int:
    return a + b

async def hang() -> None:
    await asyncio.Future()

def resolve(name, ctx):
    return add if name == "plus" else None

async def supply(call, proceed):
    from dataclasses import replace
    return await proceed(replace(call, tools=("plus",)))
"""
ADD, HANG = ("add", {"a": 2, "b": 3}, "call_0"), ("hang", {}, "functions.hang:1")


@pytest.fixture(scope="module")
async def fleet(servers, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    async with Fleet(
        servers, folder, runtimes=2, ack_wait=1.5, env={"MODEL_KEY": KEY, "OLD_KEY": "sk-revoked"}
    ) as fleet:
        fleet.write("tools.py", TOOLS)
        yield fleet


@pytest.fixture
async def server():
    async with ModelServer() as server:
        yield server


def sections(server, default, spare, **agent):
    def entry(api):
        return server.entry(api, api_key="${MODEL_KEY}", retries=0)

    return {
        "chat_providers": {"default": entry(default), "spare": entry(spare)},
        "tools": {name: {"type": "python", "target": f"tools.py:{name}"} for name in ("add", "hang")},
        "agents": {"main": {"instructions": "Help.", "tools": ["add", "hang"], "fallbacks": ["spare"]} | agent},
    }


async def until(run, *kinds):
    """Waits for an event of each kind, as often as it is named."""
    missing = list(kinds)
    async for event in run.events():
        if event.kind in missing:
            missing.remove(event.kind)
        if not missing:
            return
    raise AssertionError(f"The run ended without {missing}")


@pytest.mark.parametrize(("first", "second"), [("anthropic", "openai"), ("openai", "anthropic")])
async def test_every_request_is_accepted_through_a_cancel_a_crash_a_fallback_and_a_swap(fleet, server, first, second):
    async def turn(*answers):
        server.will(*answers)
        return await fleet.client.invoke("main", "Go on.", thread_id=first)

    await fleet.apply(sections(server, first, second))
    assert await (await turn(Say("Adding.", [ADD, ("no such!", "{", "")]), "Five.")).result() == "Five."

    for answer, reached in (
        (Say("I was say", stall=True), ["model.delta"]),
        (Say(calls=[ADD, HANG]), ["tool.started", "tool.started", "tool.completed"]),
    ):
        await until(run := await turn(answer), *reached)
        await fleet.client.cancel(run.run_id)
        await until(run, "run.cancelled")

    await until(run := await turn(Say(calls=[HANG]), "It was lost."), "tool.started")
    (await fleet.owner(run.run_id)).kill()
    assert await run.result() == "It was lost."
    before, after = map(json.dumps, server.requests[-2:])
    assert (after.count("Hmm."), "outcome_unknown" in after) == (before.count("Hmm.") + 1, True)
    await fleet.add("runtime")

    assert await (await turn(Say(calls=[ADD]), Refuse(529), Say(calls=[ADD]), "Back.")).result() == "Back."

    await fleet.apply(sections(server, second, first))
    assert await (await turn(Say(calls=[ADD]), "Swapped.")).result() == "Swapped."

    await fleet.apply(sections(server, first, second, instructions="Help more."))
    assert await (await turn("And back.")).result() == "And back."
    assert (server.rejections, list(server.script)) == ([], [])


async def test_a_rejected_key_refuses_the_change(fleet, server):
    with pytest.raises(errors.ChangeRefused, match="Check api_key"):
        await fleet.apply({"chat_providers": {"stale": server.entry("anthropic", api_key="${OLD_KEY}")}})


async def test_a_tool_from_middleware_runs_and_stays_out_of_discovery(fleet, server):
    await fleet.apply(
        sections(server, "openai", "openai", middleware=["supply"])
        | {"middleware": {"supply": {"type": "python", "target": "tools.py:supply"}}}
        | {"resolvers": {"sums": {"type": "python", "target": "tools.py:resolve"}}}
    )
    server.will(Say(calls=[("plus", *ADD[1:])]), "Five.")
    run = await fleet.client.invoke("main", "Add.")
    done = [(each.component, each.payload["output"]) async for each in run.events() if each.kind == "tool.completed"]
    assert done == [(f"tool:plus@{run.run_id}", 5)]
    assert not [each for each in await fleet.client.components() if "plus" in each.id]
