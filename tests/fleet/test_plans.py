"""Plans and usage in a fleet, through the client, the gateway and the command."""

import asyncio
import csv

import pytest

from tests.gateway.support import ASYNC, launch
from tests.harness import Fleet, eventually, metered


@pytest.fixture(scope="module")
async def fleet(servers, tmp_path_factory):
    async with Fleet(servers, tmp_path_factory.mktemp("plans"), runtimes=2, ack_wait=2) as fleet:
        fleet.gateway = launch(fleet, max_waiting=3)
        await metered.install(fleet, small={"budget": {"usd": 1.0005, "per": "month"}}, single={"max_running": 1})
        await fleet.ready(fleet.gateway)
        async with fleet.gateway.http:
            yield fleet


async def test_a_budget_holds_across_replicas_and_usage_agrees(fleet):
    owner = {"tenant": "=acme", "plan": "small"}
    runs = [await fleet.client.invoke("metered", "acme 0.01", **owner) for _ in range(20)]
    infos = await asyncio.gather(*(run.wait() for run in runs))
    refused = await fleet.gateway.http.post("/agents/metered/invoke", json={"input": "acme 0"} | owner)
    await fleet.client.delete_run(runs[0].run_id)

    assert metered.calls_made(fleet, "acme") == 10
    assert sum(info.cost_usd for info in infos) == pytest.approx(1)
    assert refused.json()["error"]["code"] == "budget_exceeded"
    row = {"key": "=acme", "runs": 21, "input_tokens": 200, "output_tokens": 800, "cost_usd": 1}
    assert (await fleet.gateway.http.get("/usage", params={"tenant": "=acme"})).json() == {"rows": [row]}
    traffic = (await fleet.gateway.http.get("/traffic", params={"tenant": "=acme"})).json()["total"]
    assert (traffic["runs"], traffic["failed"], traffic["cost_usd"]) == (21, 11, 1)
    (budget,) = (await fleet.gateway.http.get("/budgets")).json()["budgets"]
    assert (budget["tenant"], budget["plan"], budget["used"], budget["limit"]) == ("=acme", "small", 1, 1.0005)
    exported = await fleet.cli("usage", "--tenant", "=acme", "--csv")
    assert list(csv.reader(exported.stdout.splitlines()))[1][:3] == ["'=acme", "21", "200"]

    by_tenant = await fleet.cli("traffic", "--range", "1h", "--by", "tenant", "--component", "metered")
    _, acme, everyone = (line.split() for line in by_tenant.stdout.splitlines())
    assert (acme[:4], acme[-2:]) == (["=acme", "21", "11", "0"], ["1,000", "$1.0000"])
    assert everyone == ["(all)", *acme[1:]]
    _, budget_row = (await fleet.cli("budgets")).stdout.splitlines()
    assert budget_row.split() == ["=acme", "small", "month", "$1.0000", "$1.0005", "100.0%", budget["renews_on"]]


async def test_a_change_of_plan_reaches_the_runs_that_wait(fleet):
    runs = [await fleet.client.submit("metered", "slow 60", tenant="slow", plan="single", admit=True) for _ in range(4)]
    await eventually(lambda: metered.calls_made(fleet, "slow") == 1)

    await fleet.client.replace("plan:single", {"max_running": 3})
    await eventually(lambda: metered.calls_made(fleet, "slow") == 3)
    assert [(await run.info()).status for run in runs] == ["running"] * 3 + ["queued"]
    for run in runs:
        await run.cancel()


async def test_one_user_cannot_fill_the_queue(fleet):
    async def invoke(user):
        body = {"input": "late 0", "tenant": "late", "user": user, "delay": "1h"}
        return await fleet.gateway.http.post("/agents/metered/invoke", json=body, headers=ASYNC)

    async def is_let_in():
        return (await invoke("ann")).status_code == 202

    answers = await asyncio.gather(*(invoke("ann") for _ in range(6)))
    assert sorted(answer.status_code for answer in answers) == [202] * 3 + [429] * 3
    assert (await invoke("bob")).status_code == 202

    await fleet.client.cancel(next(answer for answer in answers if answer.is_success).json()["run_id"])
    await eventually(is_let_in)
