import pytest

from hotplug import Registry
from tests.plugins.frameworks.apps import common
from tests.plugins.providers.server import ModelServer


@pytest.fixture
async def registry():
    common.effects.clear()
    common.failing.clear()
    common.hanging.clear()
    async with Registry() as registry:
        yield registry


@pytest.fixture
async def server():
    async with ModelServer() as server:
        yield server
