"""Whatever becomes of a registry, the fleet is on exactly one revision."""

import asyncio
import sys
from itertools import count

import pytest

from hotplug.nats.revision_log import RevisionLog
from hotplug.service import presence
from hotplug.types.errors import MissingDependency, Unavailable
from hotplug.types.revisions import Change
from tests.harness import Fleet, eventually
from tests.harness.fleet import Service
from tests.harness.versions import versioned, versions_everywhere

DOOMED = """
import os, pkgutil, signal, sys
from hotplug_cli.main import app

when, place, name = sys.argv[1:]
owner = pkgutil.resolve_name(place)
real = getattr(owner, name)

async def die(*args):
    if when == "after":
        await real(*args)
    os.kill(os.getpid(), signal.SIGKILL)

setattr(owner, name, die)
app(["serve", "registry"])
"""
POINTS = {
    "before prepare": (False, "before hotplug_registry.coordinator prepare_all"),
    "after one replica's answer": (False, "after hotplug_registry.prepare _prepare_one"),
    "before the append": (False, "before hotplug.nats.revision_log:RevisionLog append"),
    "after the append": (True, "after hotplug.nats.revision_log:RevisionLog append"),
    "before replicas are told": (True, "before hotplug_registry.coordinator send_outcome"),
    "before the reply": (True, "after hotplug_registry.coordinator send_outcome"),
}
VERSIONS = count(1)


@pytest.fixture(scope="module")
async def shared(servers, tmp_path_factory):
    async with Fleet(servers, tmp_path_factory.mktemp("fleet"), runtimes=2) as fleet:
        await fleet.client.apply(versioned(fleet, 0))
        yield fleet


@pytest.fixture
def fleet(shared):
    """With no registry."""
    for registry in shared.live("registry"):
        registry.kill()
    return shared


async def start_doomed(fleet, point):
    command = [sys.executable, fleet.write("doomed.py", DOOMED), *POINTS[point][1].split()]
    doomed = Service(command, fleet.folder / "logs" / f"{point}.log", fleet.env)
    doomed.name = "registry"
    fleet.services.append(doomed)
    await fleet.ready(doomed)
    return doomed


async def on_the_head(fleet):
    head = (await RevisionLog(fleet.client.nats).head()).number

    async def revisions():
        return {each.revision for each in await presence.replicas(fleet.client.nats) if each.service == "runtime"}

    await eventually(lambda: _equal(revisions(), {head}), "every runtime to be on the head")
    return head


async def _equal(awaitable, value):
    return await awaitable == value


@pytest.mark.parametrize("point", POINTS)
async def test_a_registry_killed_in_a_change_leaves_one_revision_and_runs_go_on(fleet, point):
    [old], head, new = await versions_everywhere(fleet), await on_the_head(fleet), next(VERSIONS)
    doomed = await start_doomed(fleet, point)

    applying = asyncio.create_task(fleet.client.apply(versioned(fleet, new)))
    await eventually(lambda: not doomed.alive)
    applying.cancel()

    committed = POINTS[point][0]
    assert await versions_everywhere(fleet) == {new if committed else old}
    assert await on_the_head(fleet) == head + committed


async def test_a_change_that_is_sent_again_after_its_registry_died_is_committed_once_with_its_events(fleet):
    head, doomed = await on_the_head(fleet), await start_doomed(fleet, "after the append")
    events = await fleet.nats.subscribe(f"{fleet.namespace}.events._.registry.component_registered")
    await fleet.nats.flush()
    change = Change(put={"agent:once": {"model": "probe"}}, expect="absent")

    applying = asyncio.create_task(fleet.client.change(change))
    await eventually(lambda: not doomed.alive)
    await fleet.add("registry")

    assert ((await applying).revision, await on_the_head(fleet)) == (head + 1, head + 1)
    assert b"agent:once" in (await events.next_msg(10)).data


async def test_with_no_registry_a_late_replica_starts_and_a_change_says_what_is_missing(fleet, monkeypatch):
    late = await fleet.add("runtime")
    assert len(await versions_everywhere(fleet, [late])) == 1
    await late.stop()

    monkeypatch.setattr(fleet.client, "_patience", 0)
    with pytest.raises(Unavailable, match="hotplug serve registry"):
        await fleet.client.lock()


async def test_racing_registries_lose_no_change_and_commit_no_invalid_state(fleet):
    registries = [fleet.start("registry"), fleet.start("registry")]
    await fleet.ready(*registries)
    client, head = fleet.client, await on_the_head(fleet)

    model = {"type": "scripted", "replies": ["Hi"]}
    applied = await asyncio.gather(*(client.register(f"chat_provider:m{n}", model) for n in range(20)))
    assert sorted(each.revision for each in applied) == list(range(head + 1, head + 21))

    for n in range(20):
        rivals = client.remove(f"chat_provider:m{n}"), client.register(f"agent:a{n}", {"model": f"m{n}"})
        outcomes = await asyncio.gather(*rivals, return_exceptions=True)
        assert [type(each) for each in outcomes].count(MissingDependency) == 1

    assert await on_the_head(fleet) == head + 40
    assert any("Another change came first" in registry.log for registry in registries)
