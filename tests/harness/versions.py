"""A provider and a tool whose code changes together, so that each run's answer shows what it ran on."""

import re

from hotplug import Manifest


def versioned(fleet, version, code=None):
    """The agent `probe` answers "model <version>, tool <version>". With `code`, it has that earlier version's code."""
    fleet.write("version.py", f"VERSION = {code or version}")
    fleet.write("probe.py", "from version import VERSION\nasync def probe(add=0) -> int:\n    return VERSION + add")
    options = {"options": {"add": version - code}} if code else {}
    replies = [{"tool_calls": [{"name": "probe"}]}, f"model {version}, tool {{{{result}}}}"]
    sections = {
        "chat_providers": {"probe": {"type": "scripted", "replies": replies, "delay": 0.002}},
        "tools": {"probe": {"type": "python", "target": "probe.py:probe", "idempotent": True, **options}},
        "agents": {"probe": {"model": "probe", "tools": ["probe"]}},
    }
    return Manifest(sections, fleet.folder)


async def version_of(run):
    """That of a run which did not fail, and did not mix revisions."""
    revisions = {event.revision async for event in run.events()}
    model, tool = re.fullmatch(r"model (\d+), tool (\d+)", await run.result()).groups()
    assert model == tool
    assert len(revisions) == 1
    return int(model)


async def versions_everywhere(fleet, runtimes=None):
    """The versions that runs give, once each runtime has had one."""
    unseen, versions = set(runtimes or fleet.runtimes), set()
    for _ in range(50):
        runs = [await fleet.client.invoke("probe", "") for _ in range(16)]
        for run in runs:
            versions.add(await version_of(run))
            unseen.discard(await fleet.owner(run.run_id))
        if not unseen:
            return versions
    raise AssertionError(f"{[each.id for each in unseen]} took no run")
