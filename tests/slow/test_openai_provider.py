"""The Vercel AI SDK's OpenAI provider, on both of the gateway's OpenAI APIs."""

from pathlib import Path

import pytest

from hotplug import Manifest
from tests.gateway.support import served
from tests.slow.npm_clients import run_script


@pytest.fixture(scope="module")
async def fleet(servers, tmp_path_factory):
    async with served(servers, tmp_path_factory.mktemp("fleet")) as fleet:
        await fleet.client.apply(Manifest.load(Path(__file__).parents[1] / "gateway" / "sample" / "shop.yaml"))
        yield fleet


@pytest.mark.parametrize("api", ["responses", "chat"])
async def test_tools_turns_schemas_and_errors(fleet, tmp_path_factory, api):
    await run_script(tmp_path_factory, "openai_provider.mjs", fleet.gateway.url, api)

    assert "Traceback" not in fleet.gateway.log
