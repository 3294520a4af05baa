"""Run stores of each built-in type, for the tests that give `entry` a parameter."""

from contextlib import AsyncExitStack
from secrets import token_hex

import pytest

from hotplug import Manifest


@pytest.fixture
async def new_store(servers, monkeypatch):
    async with AsyncExitStack() as stack:

        async def new_store(entry):
            monkeypatch.setenv("HOTPLUG_REDIS_URL", servers.redis_url)
            monkeypatch.setenv("HOTPLUG_NAMESPACE", f"t{token_hex(4)}")
            extensions = await Manifest({"run_stores": {"it": entry}}).into_extensions()
            return (await stack.enter_async_context(extensions)).default("run_store")

        yield new_store


@pytest.fixture
def entry(request):
    if request.param == "postgres":
        return {"type": "postgres", "url": request.getfixturevalue("postgres").url}
    return {"type": request.param}


@pytest.fixture
async def store(new_store, entry):
    return await new_store(entry)
