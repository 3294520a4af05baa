import textwrap

import pytest

from hotplug import Registry


@pytest.fixture
async def registry():
    async with Registry() as registry:
        yield registry


@pytest.fixture
def write(tmp_path):
    def write(name, text):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).lstrip("\n").encode())
        return path

    return write
