"""Retries and filters in a fleet: from the client, the gateway and the command line."""

import json

import pytest

from tests.gateway.support import served

TOOLS = """
async def pay():
    return "paid"

async def ship():
    {}
"""
SECTIONS = {
    "tools": {name: {"type": "python", "target": f"orders.py:{name}"} for name in ("pay", "ship")},
    "graphs": {
        "order": {"nodes": {"a": {"tool": "pay", "input": {}}, "b": {"tool": "ship", "input": {}, "after": ["a"]}}}
    },
}


@pytest.fixture(scope="module")
async def fleet(servers, tmp_path_factory):
    async with served(servers, tmp_path_factory.mktemp("fleet"), open=True) as fleet:
        yield fleet


async def failed_before_a_fix(fleet, count, **options):
    fleet.write("orders.py", TOOLS.format("raise ValueError('A bug')"))
    await fleet.apply(SECTIONS)
    runs = [await fleet.client.invoke("order", None, **options) for _ in range(count)]
    assert {(await run.wait()).status for run in runs} == {"failed"}
    fleet.write("orders.py", TOOLS.format("return 'shipped'"))
    await fleet.apply(SECTIONS)
    return runs


async def test_a_retry_keeps_its_revision_unless_it_asks_for_the_latest(fleet):
    (run,) = await failed_before_a_fix(fleet, 1, tenant="a&b")
    http = fleet.gateway.http

    same = (await http.post(f"/runs/{run.run_id}/retry")).json()
    assert (await fleet.client.run(same["run_id"]).wait()).error.code == "tool_error"
    mended = (await http.post(f"/runs/{same['run_id']}/retry", json={"latest": True})).json()
    assert await fleet.client.run(mended["run_id"]).result() == {"a": "paid", "b": "shipped"}

    assert [each.tool for each in await fleet.client.executions(mended["run_id"])] == ["ship"]
    assert (await http.post(f"/runs/{mended['run_id']}/retry")).status_code == 409
    query = {"tenant": "a&b", "error": "tool_error", "since": "1h", "waiting": "false", "revision": same["revision"]}
    listed = (await http.get("/runs", params=query)).json()["runs"]
    assert [each["run_id"] for each in listed] == [same["run_id"], run.run_id]
    for bad in ({"tennant": "a"}, {"since": "yesterday"}):
        assert (await http.get("/runs", params=bad)).json()["code"] == "invalid_request"


async def test_the_command_retries_what_matches_once_and_in_a_threads_order(fleet):
    runs = await failed_before_a_fix(fleet, 3, tags=["batch"], thread_id="t")
    command = ("retry", "--tag", "batch", "--error", "tool_error", "--since", "1h", "--latest")

    done = await fleet.cli(*command, "--json")

    assert "Retrying 3 runs." in done.stderr
    retries = json.loads(done.stdout)["runs"]
    assert [each["retry_of"] for each in retries] == [run.run_id for run in runs]
    assert [(await fleet.client.run(each["run_id"]).wait()).status for each in retries] == ["completed"] * 3
    assert (await fleet.cli(*command, "--dry-run")).stdout == "Would retry 0 runs.\n"


async def test_the_command_cancels_what_matches(fleet):
    doomed, spared = [await fleet.client.submit("adder", "Hi", admit=True, delay="1h", user=user) for user in "xy"]

    done = await fleet.cli("cancel", "--user", "x", "--waiting", "start")

    assert done.stdout == "Cancelled 1 run.\n"
    assert (await doomed.wait()).status == "cancelled"
    listed = json.loads((await fleet.cli("runs", "--waiting", "true", "--json")).stdout)["runs"]
    assert [each["run_id"] for each in listed] == [spared.run_id]


async def test_a_retry_outlives_the_old_run_with_its_large_values(fleet):
    fleet.write("orders.py", TOOLS.format("raise ValueError('A bug')").replace('"paid"', '"paid" * 50_000'))
    await fleet.apply(SECTIONS)
    old = await fleet.client.invoke("order", "x" * 100_000)
    await old.wait()
    second = await old.retry()
    await second.wait()
    await fleet.client.delete_run(old.run_id)
    fleet.write("orders.py", TOOLS.format("return 'shipped'"))
    await fleet.apply(SECTIONS)

    assert await (await second.retry(latest=True)).result() == {"a": "paid" * 50_000, "b": "shipped"}
