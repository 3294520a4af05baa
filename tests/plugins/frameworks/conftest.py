import pytest

from hotplug import Registry
from tests.plugins.frameworks.apps import common


@pytest.fixture
async def registry():
    common.effects.clear()
    common.failing.clear()
    common.hanging.clear()
    async with Registry() as registry:
        yield registry
