"""Rollouts when things go wrong."""

from tests.chaos.findings import Findings
from tests.chaos.storm import STORMS, weather
from tests.chaos.workload import Options
from tests.fleet.test_canary import MANIFEST, quotes, tool
from tests.harness import Fleet, eventually


async def test_runs_go_to_the_live_revision_when_the_candidates_worker_cannot_start(servers, tmp_path):
    async with Fleet(servers, tmp_path) as fleet:
        fleet.write("tools.py", tool("return 'old'"))
        await fleet.apply(MANIFEST)
        fleet.write("tools.py", f"open({str(fleet.write('needed', ''))!r})\n" + tool("return 'new'"))
        await quotes(fleet, 20)
        await fleet.apply(MANIFEST, canary=100)
        (fleet.folder / "needed").unlink()

        assert {each.output for each in await quotes(fleet, 10)} == {"old"}

        async def is_aborted():
            return (await fleet.client.rollout()).state == "aborted"

        await eventually(is_aborted)


async def test_no_promise_breaks_in_rollouts_under_kills_and_freezes(tmp_path):
    findings = Findings()

    await weather(STORMS["rollouts"], tmp_path, Options(rollouts=2, seconds=0), findings)

    assert findings.breaches == {}
    assert (findings.seen["rollouts promoted"], findings.seen["rollouts aborted"]) == (1, 1)
    assert findings.blows
