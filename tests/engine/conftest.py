from secrets import token_hex

import pytest

from hotplug import Manifest, Registry
from hotplug.stores.selection import KINDS


@pytest.fixture(params=["memory", "redis", "postgres"])
def back_end(request, monkeypatch):
    if request.param == "postgres":
        monkeypatch.setenv("HOTPLUG_POSTGRES_URL", request.getfixturevalue("postgres").url)
    return request.param


@pytest.fixture
async def stored(back_end, servers, monkeypatch):
    """A registry in this process, with its stores on each back end in turn."""
    monkeypatch.setenv("HOTPLUG_NATS_URL", servers.nats_url)
    monkeypatch.setenv("HOTPLUG_REDIS_URL", servers.redis_url)
    monkeypatch.setenv("HOTPLUG_NAMESPACE", f"t{token_hex(4)}")
    sections = {f"{kind}_stores": {"it": {"type": back_end}} for kind in KINDS}
    if back_end == "redis":
        sections["artifact_stores"] = {"it": {"type": "jetstream"}}
    async with Registry() as registry:
        await registry.apply(Manifest(sections))
        yield registry
