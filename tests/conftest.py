import copy
import os

import pytest
from hypothesis import settings

from hotplug.extensions.secrets import MASKER, SecretMasker
from tests.harness import Servers
from tests.harness.servers import HAS_POSTGRES, Postgres, needs_postgres

os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Services start three times as fast from cached bytecode.
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")

for name in [name for name in os.environ if name.startswith("HOTPLUG_") and not name.startswith("HOTPLUG_TEST_")]:
    del os.environ[name]


@pytest.fixture(scope="session")
async def servers(tmp_path_factory):
    """Shared by the tests that leave the servers alone. Each `Fleet` on them has a namespace of its own."""
    async with Servers(tmp_path_factory.mktemp("servers")) as servers:
        yield servers


@pytest.fixture(scope="session")
async def postgres(tmp_path_factory):
    """Shared like `servers`. A test that asks for it is skipped where PostgreSQL is not installed."""
    if not HAS_POSTGRES:
        pytest.skip(needs_postgres.kwargs["reason"])
    async with Postgres(tmp_path_factory.mktemp("postgres")) as server:
        yield server


@pytest.fixture(autouse=True, scope="module")
def empty_vault():
    """The vault is the process's, and a secret left in it would move where another test's deltas are cut."""
    vars(MASKER).update(vars(SecretMasker()))


@pytest.fixture(autouse=True)
def forget_the_tests_secrets():
    before = copy.deepcopy(vars(MASKER))
    yield
    vars(MASKER).update(before)
