"""What needs no client from npm: errors, owners, and MCP 2026-07-28. The rest is in tests/slow/clients."""

import asyncio
from pathlib import Path
from uuid import uuid4

import mcp
import pytest
from mcp.shared.exceptions import MCPError

from hotplug import Manifest
from tests.gateway.support import data_of, gate, script, served

LIMIT = 20_000
BAD_BODIES = [("{", 400), ("[]", 400), ('{"messages": 1}', 400), ("x" * (LIMIT + 1), 413)]
bad_bodies = pytest.mark.parametrize(("body", "status"), BAD_BODIES, ids=["cut", "list", "mistyped", "large"])


@pytest.fixture(scope="module")
async def fleet(servers, tmp_path_factory):
    async with served(servers, tmp_path_factory.mktemp("fleet"), max_body_bytes=LIMIT) as fleet:
        await fleet.client.apply(Manifest.load(Path(__file__).parent / "sample" / "pages.yaml"))
        yield fleet
        assert "Traceback" not in fleet.gateway.log


@bad_bodies
async def test_mcp_refuses_with_a_json_rpc_error(fleet, body, status):
    headers = {"accept": "application/json, text/event-stream", "content-type": "application/json"}
    response = await fleet.gateway.http.post("/mcp", content=body, headers=headers)

    assert response.status_code == status
    assert mcp.types.JSONRPCError.model_validate(response.json()).error.code in (-32700, -32600, -32602)


@bad_bodies
async def test_ag_ui_refuses_with_a_run_error(fleet, body, status):
    response = await fleet.gateway.http.post("/agents/puppet/ag-ui", content=body)

    error = response.json()
    assert (response.status_code, error["type"], error["message"]) == (status, "RUN_ERROR", error["detail"])


@bad_bodies
async def test_use_chat_is_refused_in_plain_text(fleet, body, status):
    response = await fleet.gateway.http.post("/agents/puppet/chat", content=body)

    assert response.status_code == status
    assert response.text.startswith(("invalid_request: ", "limit_exceeded: "))


async def test_a_chat_counts_within_its_owner(fleet):
    http, path = fleet.gateway.http, "/agents/refunder/chat"
    ada, bob = {"hotplug-user": "ada"}, {"hotplug-user": "bob"}
    body = {"id": "a/b", "messages": [{"id": "1", "role": "user", "parts": [{"type": "text", "text": "Refund."}]}]}
    chunks = data_of((await http.post(path, json=body, headers=ada)).text.removesuffix("data: [DONE]\n\n"))
    approval = {"id": chunks[-2]["approvalId"], "approved": True}
    part = {"type": "tool-refund", "state": "approval-responded", "approval": approval}
    answer = {"id": "a/b", "messages": [{"id": "2", "role": "assistant", "parts": [part]}]}

    assert (await http.get(f"{path}/a%2Fb/messages", headers=bob)).json() == []
    assert (await http.get(f"{path}/a%2Fb/stream", headers=bob)).status_code == 204
    assert (await http.post(path, json=answer, headers=bob)).status_code == 400
    await http.delete(f"{path}/a%2Fb/stream", headers=bob)
    await http.post(path, json=body, headers=bob)

    assert "refunded 42" in (await http.post(path, json=answer, headers=ada)).text


async def test_true_and_approved_true_are_one_answer(fleet):
    run = await fleet.client.invoke("refunder", "Refund it.")
    (interrupt,) = (await run.wait()).interrupts

    await run.resume({interrupt.id: True})

    assert (await run.resume({interrupt.id: {"approved": True}})).answers == {interrupt.id: True}


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_an_mcp_call_reports_progress_and_can_be_cancelled(fleet, tmp_path, mode):
    arguments = {"input": script([gate(tmp_path / "never")]), "thread_id": uuid4().hex}
    heard = asyncio.Event()

    async def hear(progress, total, message):
        heard.set()

    async with mcp.Client(f"{fleet.gateway.url}/mcp", mode=mode) as client:
        calling = asyncio.create_task(client.call_tool("puppet", arguments, progress_callback=hear))
        await heard.wait()
        while not (runs := (await fleet.client.thread_runs(arguments["thread_id"])).runs):
            await asyncio.sleep(0.01)
        calling.cancel()

        assert (await fleet.client.run(runs[0].run_id).wait()).status == "cancelled"


async def test_mcp_passes_on_a_tools_progress(fleet):
    messages = []

    async def hear(progress, total, message):
        messages.append(message)

    async with mcp.Client(f"{fleet.gateway.url}/mcp") as client:
        await client.call_tool("exporter", {"input": "Go."}, progress_callback=hear)

    assert list(dict.fromkeys(messages))[-2:] == ["Running export", "Half way"]


async def test_mcp_states_output_schemas_and_refuses_an_unknown_tool(fleet):
    async with mcp.Client(f"{fleet.gateway.url}/mcp") as client:
        schemas = {tool.name: tool.output_schema for tool in (await client.list_tools()).tools}
        listed = await client.call_tool("lister", {"input": "Go."})
        for name in ("absent", "graph.absent", "not a name"):
            with pytest.raises(MCPError, match="Unknown tool"):
                await client.call_tool(name, {"input": "Go."})

    assert (schemas["structured"], schemas["adder"]) == ({"type": "object"}, None)
    assert listed.structured_content == {"result": [1, 2]}
