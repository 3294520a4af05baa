"""Rollouts in a fleet, with candidates of the same code and of other code."""

import asyncio
import json

import pytest

from tests.harness import Fleet, eventually

MANIFEST = """
tools:
  price: {type: python, target: "tools.py:price"}
graphs:
  quote: {nodes: {only: {tool: price, input: {}}}, output: "=only"}
"""


def tool(body):
    return f"def price() -> str:\n    {body}\n"


@pytest.fixture(scope="module")
async def shared(servers, tmp_path_factory):
    async with Fleet(servers, tmp_path_factory.mktemp("canary")) as fleet:
        yield fleet


@pytest.fixture
async def fleet(shared):
    shared.write("tools.py", tool("return 'old'"))
    await shared.apply(MANIFEST, prune=True)
    return shared


async def quotes(fleet, count, name="quote"):
    runs = [await fleet.client.invoke(name, "Hi") for _ in range(count)]
    return await asyncio.gather(*(run.wait() for run in runs))


async def test_broken_code_withdraws_itself_though_the_registry_was_killed_and_its_runs_are_retried(fleet):
    live = (await quotes(fleet, 20))[0].revision
    fleet.write("tools.py", tool("raise ValueError('No.')"))
    candidate = (await fleet.apply(MANIFEST, canary=50)).revision
    told = await fleet.nats.subscribe(f"{fleet.namespace}.events._.registry.rollout_aborted")
    fleet.live("registry")[0].kill()

    ended = await quotes(fleet, 40)
    await fleet.add("registry")

    assert "failed or had a tool's error" in json.loads((await told.next_msg(30)).data)["payload"]["reason"]
    assert {(each.revision, each.status) for each in ended} == {(live, "completed"), (candidate, "failed")}
    assert {(each.revision, each.output) for each in await quotes(fleet, 10)} == {(live, "old")}
    failed = next(each for each in ended if each.error)
    assert await (await fleet.client.run(failed.run_id).retry(latest=True)).result() == "old"
    assert json.loads((await fleet.cli("rollout", "--json")).stdout)["state"] == "aborted"


async def test_new_code_is_widened_and_promoted_under_runs(fleet):
    fleet.write("tools.py", tool("return 'new'"))
    fleet.write("hotplug.yaml", MANIFEST)
    candidate = json.loads((await fleet.cli("apply", "--canary", 50, "--json")).stdout)["revision"]
    assert {each.output for each in await quotes(fleet, 30)} == {"old", "new"}

    async def has_counted_all():
        report = await fleet.client.rollout()
        return report.live.runs + report.candidate.runs == 30

    await eventually(has_counted_all)
    await fleet.client.promote(100)
    during, _ = await asyncio.gather(quotes(fleet, 20), fleet.client.promote())

    assert {(each.revision, each.output) for each in during + await quotes(fleet, 5)} == {(candidate, "new")}
    assert (await fleet.client.status()).revision == candidate


async def test_a_candidate_of_the_same_code_stays_in_the_worker_and_promotes_itself(fleet):
    another = "  fresh: {nodes: {only: {tool: price, input: {}}}, output: '=only'}\n"
    candidate = (await fleet.apply(MANIFEST + another, canary=5, auto={"runs": 2, "time": 0})).revision

    async def is_promoted():
        assert [(each.revision, each.output) for each in await quotes(fleet, 1, "fresh")] == [(candidate, "old")]
        return (await fleet.client.rollout()).state == "promoted"

    await eventually(is_promoted)
