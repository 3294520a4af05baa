import pytest

from hotplug import Client
from tests.deploy.containers import Compose


@pytest.fixture(scope="session")
async def compose(tmp_path_factory):
    async with Compose(tmp_path_factory.mktemp("compose"), runtime=2) as compose:
        yield compose


@pytest.fixture
async def caller(compose):
    async with Client(settings=compose.settings("caller")) as client:
        yield client


@pytest.fixture
async def operator(compose):
    async with Client(settings=compose.settings("operator")) as client:
        yield client
