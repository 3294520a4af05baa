"""The short form of `make chaos`."""

import pytest

from tests.chaos.findings import Findings, Promise
from tests.chaos.storm import STORMS, weather
from tests.chaos.workload import Options


@pytest.mark.timeout(600)
async def test_no_promise_breaks_under_random_kills_and_freezes(tmp_path):
    findings = Findings()

    await weather(STORMS["main"], tmp_path, Options(runs=400, at_once=8, seconds=0, seed=3), findings)

    assert findings.breaches == {}
    assert findings.seen["turns completed"] + findings.seen["turns cancelled"] == 400
    assert findings.blows


def test_the_storms_check_every_promise():
    assert {promise for storm in STORMS.values() for promise in storm.promises} == set(Promise)
