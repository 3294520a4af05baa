import pytest

from hotplug import Registry


@pytest.fixture
async def registry():
    async with Registry() as registry:
        yield registry
