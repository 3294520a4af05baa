"""What a worker of old code takes from the live revision."""

import pytest

from hotplug.service.code_loader import _kept_entries


@pytest.mark.parametrize("role", ["draining", "on_demand"])
def test_an_old_worker_has_the_live_plans_and_no_others(role):
    old = {"agent:chat": {}, "plan:default": {"weight": 1}, "plan:trial": {"weight": 2}}

    entries = _kept_entries(old, {"plan:default": {"weight": 3}}, role)

    assert entries == {"agent:chat": {}, "plan:default": {"weight": 3}}
