"""What a worker of old code takes from the live revision."""

from types import SimpleNamespace

import pytest

from hotplug.service.worker_watcher import WorkerWatcher
from hotplug.types.revisions import Revision


@pytest.mark.parametrize("role", ["draining", "on_demand"])
def test_an_old_worker_has_the_live_plans_and_no_others(role):
    watcher = SimpleNamespace(_service=SimpleNamespace(role=role))
    old = Revision(entries={"agent:chat": {}, "plan:default": {"weight": 1}, "plan:trial": {"weight": 2}})

    entries = WorkerWatcher._kept_with_stores_of(watcher, {"plan:default": {"weight": 3}}, old)

    assert entries == {"agent:chat": {}, "plan:default": {"weight": 3}}
