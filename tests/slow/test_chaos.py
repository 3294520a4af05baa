"""The short form of `make chaos`."""

import pytest

from tests.chaos.checker import check
from tests.chaos.storm import storm


@pytest.mark.timeout(600)
async def test_no_promise_breaks_under_random_kills_and_freezes(tmp_path):
    raging, (broken, seen) = await storm(tmp_path, check, runs=400, seed=3, at_once=8)

    assert broken == []
    assert raging.outages.broken_promises() == []
    assert seen["completed"] + seen["cancelled"] == 400
    assert raging.blows
