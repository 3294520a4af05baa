"""Sleeps, signals and schedules in a fleet, through the gateway and the command line."""

import json

import pytest

from tests.gateway.support import launch
from tests.harness import Fleet, eventually

MANIFEST = """
graphs:
  order:
    nodes:
      pause: {sleep: 0.3}
      paid: {signal: payment, timeout: 3d, after: pause}
    output: =paid
  instant:
    nodes:
      pause: {sleep: 0}
"""


@pytest.fixture(scope="module")
async def fleet(servers, tmp_path_factory):
    async with Fleet(servers, tmp_path_factory.mktemp("fleet"), slots=1) as fleet:
        await fleet.apply(MANIFEST)
        yield fleet


async def test_a_long_wait_answers_202_holds_no_slot_and_ends_with_its_signal(fleet):
    await fleet.ready(gateway := launch(fleet))
    async with gateway.http as http:

        async def post(path, **body):
            response = await http.post(path, json=body)
            return response.status_code, response.json()

        status, waiting = await post("/graphs/order/invoke", input=None)
        assert (status, waiting["status"], waiting["waiting"]["reason"]) == (202, "queued", "signal")
        status, delayed = await post("/graphs/instant/invoke", input=None, delay="1h")
        assert (status, delayed["waiting"]["reason"]) == (202, "start")
        assert (await post("/graphs/instant/invoke", input=None, delay=0.2))[0] == 200
        assert (await post("/graphs/instant/invoke", input=None, delay=-1))[0] == 400
        assert (await post(f"/runs/{waiting['run_id']}/signal", name="payment", value=7))[0] == 200

        path = f"/runs/{delayed['run_id']}"
        assert (await http.delete(path)).status_code == 409
        await fleet.client.run(delayed["run_id"]).cancel()
        await fleet.client.run(delayed["run_id"]).wait()
        assert [(await http.delete(path)).json() for _ in range(2)] == [{"runs": 1}, {"runs": 0}]
        for gone in (await http.get(path), await http.post(f"{path}/retry", json={})):
            assert (gone.status_code, "was deleted" in gone.text) == (404, True)
    assert await fleet.client.run(waiting["run_id"]).result() == 7


async def test_a_signal_from_the_command_line_is_kept_for_an_invoke_to_come(fleet):
    said = await fleet.cli("signal", "early", "payment", '{"usd": 5}')
    assert "kept" in said.stdout, said.stderr
    assert await (await fleet.client.invoke("order", None, run_id="early")).result() == {"usd": 5}


async def test_a_schedule_fires_and_is_listed(fleet):
    await fleet.apply({"schedules": {"pulse": {"every": 0.5, "graph": "instant"}}})

    async def last_run_id():
        return (await fleet.client.schedules())[0].last_run_id

    await eventually(last_run_id)
    [listed] = json.loads((await fleet.cli("schedules", "--json")).stdout)["schedules"]
    assert (listed["name"], len(listed["next_ticks"])) == ("pulse", 3)
    assert "graph:instant" in (await fleet.cli("schedules")).stdout
    assert await fleet.client.run(listed["last_run_id"]).result() == {"pause": None}
