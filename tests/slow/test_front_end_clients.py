"""AG-UI, `useChat`, MCP and OpenAPI, each with its maker's own client from npm or PyPI."""

import asyncio
import os
import sys
from pathlib import Path

import pytest

from hotplug import Manifest
from tests.gateway.support import launch, served
from tests.slow.npm_clients import run_script

TESTS = Path(__file__).parents[1]
GENERATOR = "openapi-python-client==0.29.1"
"""It gets an environment of its own, since it needs older versions of our own dependencies."""
USE_GENERATED_CLIENT = """
import sys
from generated import Client
from generated.api.runs import invoke_agent, invoke_graph
from generated.models import InvokeAgentInvoke, InvokeGraphInvoke

client = Client(sys.argv[1])
print(invoke_agent.sync("adder", client=client, body=InvokeAgentInvoke(input_="2 + 3?")).output)
body = InvokeGraphInvoke(input_={"a": 1})
stored = invoke_graph.sync_detailed("total", client=client, body=body, prefer="respond-async")
print(stored.status_code.value, stored.parsed.component)
"""


async def run(*command, cwd, **env):
    process = await asyncio.create_subprocess_exec(
        *command, cwd=cwd, env=os.environ | env, stdout=asyncio.subprocess.PIPE, stderr=asyncio.subprocess.STDOUT
    )
    output = (await process.communicate())[0].decode()
    assert process.returncode == 0, output
    return output


@pytest.fixture(scope="module")
async def gateways(servers, tmp_path_factory):
    async with served(servers, tmp_path_factory.mktemp("fleet")) as fleet:
        other = launch(fleet)
        await fleet.client.apply(Manifest.load(TESTS / "gateway" / "sample" / "pages.yaml"))
        await fleet.ready(other)
        yield fleet.gateway.url, other.url
        assert "Traceback" not in fleet.gateway.log + other.log


@pytest.mark.parametrize("client", ["ag_ui", "use_chat", "mcp"])
async def test_a_client_from_npm(gateways, tmp_path_factory, tmp_path, client):
    await run_script(tmp_path_factory, f"{client}.test.mjs", *gateways, tmp_path)


async def test_a_generated_python_client_starts_runs(gateways, tmp_path):
    tools, uv = tmp_path / "venv" / "bin", Path(sys.executable).with_name("uv")
    await run(uv, "venv", "--python", sys.executable, "venv", cwd=tmp_path)
    await run(uv, "pip", "install", "--python", tools / "python", GENERATOR, cwd=tmp_path)

    options = ["--url", f"{gateways[0]}/openapi.json", "--meta", "none", "--output-path", "generated"]
    path = f"{tools}{os.pathsep}{os.environ['PATH']}"
    await run(tools / "openapi-python-client", "generate", *options, "--fail-on-warning", cwd=tmp_path, PATH=path)
    output = await run(tools / "python", "-c", USE_GENERATED_CLIENT, gateways[0], cwd=tmp_path)

    assert output.splitlines() == ["The sum is 5.", "202 graph:total"]
