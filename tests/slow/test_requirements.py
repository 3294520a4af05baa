"""The registry pins a manifest's requirements, and removes the bundles that no revision names."""

import os
from datetime import timedelta

import pytest

from hotplug import Manifest
from hotplug.code.bundles import Bundle
from hotplug.nats import bundle_store
from hotplug.nats.jetstream import stream_state
from hotplug.nats.revision_log import RevisionLog
from hotplug.types.errors import ChangeRefused, NotFound
from hotplug.types.revisions import PINS
from hotplug_registry.unused_bundles import remove_unused_bundles
from tests.harness import Fleet
from tests.harness.index import PASSWORD, Index


@pytest.fixture
def index(tmp_path):
    with Index(tmp_path / "wheels") as index:
        index.add("tiny", "1.0")
        yield index


@pytest.fixture
async def fleet(servers, tmp_path, index):
    async with Fleet(servers, tmp_path, env=index.env, cache_dir=tmp_path / "cache") as fleet:
        fleet.write("tools.py", "def one(): return 1")
        yield fleet


def needing(*requirements):
    return {"code": {"requirements": requirements}, "tools": {"one": {"type": "python", "target": "tools.py:one"}}}


async def pinned(fleet):
    return (await RevisionLog(fleet.client.nats).head()).entries["tool:one"][PINS]["versions"]


async def test_requirements_are_resolved_once_and_apply_shows_how_it_goes(fleet, index):
    fleet.write("requirements.txt", "tiny")
    fleet.write(
        "hotplug.yaml", "code: {requirements: requirements.txt}\ntools: {one: {type: python, target: 'tools.py:one'}}"
    )

    applied = await fleet.cli("apply", "hotplug.yaml")

    assert applied.stderr.splitlines() == [
        "Resolving tiny",
        "Installing tiny==1.0 on each replica",
        f"{fleet.runtimes[0].id} is ready",
    ]
    index.add("tiny", "2.0")
    index.requests.clear()
    assert not (await fleet.apply(needing("tiny"), prune=True)).committed
    await fleet.client.lock()
    assert not (await fleet.apply(needing("tiny"))).committed
    await fleet.client.unlock()
    assert index.requests == []

    await fleet.apply(needing("tiny>=2"))
    assert await pinned(fleet) == ["tiny==2.0"]
    assert "+ tiny==2.0" in (await fleet.cli("history")).stdout

    index.__exit__()
    with pytest.raises(ChangeRefused, match="index cannot be reached") as caught:
        await fleet.apply(needing("tiny", "other"))
    await fleet.client.rollback()
    assert await pinned(fleet) == ["tiny==1.0"]

    history = [revision.encode().decode() for revision in await fleet.client.history()]
    assert PASSWORD not in "".join([caught.value.message, *history, *(service.log for service in fleet.services)])


async def test_only_old_bundles_that_no_revision_names_are_removed(fleet, monkeypatch):
    log = RevisionLog(fleet.client.nats)

    async def stored():
        return (await stream_state(fleet.client.nats, "code"))["messages"]

    await fleet.apply(needing("tiny"))
    await fleet.client.remove("tool:one")
    named = await stored()
    large = Bundle(data={"noise": os.urandom(2 * fleet.client.nats.room)})
    await log.bundles.put(large)
    fleet.write("tools.py", "def one(): return 2")
    await fleet.apply(needing(), dry_run=True)
    [tried] = Manifest(needing(), fleet.folder).bundles

    monkeypatch.setattr(bundle_store, "KEEP_UNUSED", timedelta(0))
    await log.bundles.put(large)
    await remove_unused_bundles(log)
    assert (await log.bundles.get(large.digest)).data == large.data

    await remove_unused_bundles(log, older_than=timedelta(0))
    assert await stored() == named
    with pytest.raises(NotFound):
        await log.bundles.get(tried)
    assert (await fleet.client.rollback()).committed
