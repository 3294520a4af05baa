"""Tools that live outside the runtime: a service on plain NATS, and an MCP server."""

import asyncio
import json
import sys
from pathlib import Path
from secrets import token_hex

import nats.micro
import pytest

from hotplug import errors
from hotplug.events.observers import continuing
from tests.harness import Fleet, Process, eventually, free_port
from tests.harness.processes import listening
from tests.plugins.tools.calls import call, caller, schema

MCP_SERVER = str(Path(__file__).parents[1] / "plugins" / "tools" / "mcp_server.py")


@pytest.fixture(scope="module")
async def fleet(servers, tmp_path_factory):
    async with Fleet(servers, tmp_path_factory.mktemp("fleet")) as fleet:
        yield fleet


async def serve(fleet, reply, **entry):
    """Registers `tool:service`, answers it with `reply` unless that is None, and returns the list of its requests."""
    subject, requests = f"tools.{token_hex(4)}", []

    async def answer(message):
        requests.append(message)
        if reply is not None:
            await fleet.nats.publish(message.reply, reply)

    await fleet.nats.subscribe(subject, queue="workers", cb=answer)
    await fleet.apply({"tools": {"service": {"type": "nats", "subject": subject} | entry}})
    return requests


async def test_a_plain_nats_service_gets_the_arguments_and_its_reply_is_the_output(fleet):
    entry = {"parameters": schema(city="string"), "headers": {"User": "{context.user}"}}
    requests = await serve(fleet, b'{"celsius": 21}', **entry)

    result = await call(fleet.client, "service", {"city": "Oslo"}, context={"user": "ada"}, run_id="r1")

    [request], [execution] = requests, await fleet.client.executions("r1")
    assert (json.loads(request.data), result["output"]) == ({"city": "Oslo"}, {"celsius": 21})
    assert (request.headers["User"], request.headers["Hotplug-Run-Id"]) == ("ada", "r1")
    assert request.headers["Idempotency-Key"].startswith("r1-")
    assert (execution.tool, execution.error, execution.seconds > 0) == ("service", None, True)


async def test_a_request_continues_the_callers_trace(fleet):
    requests = await serve(fleet, b"1")

    with continuing(traceparent := f"00-{'a1' * 16}-{'b2' * 8}-01"):
        await call(fleet.client, "service")

    assert [request.headers["traceparent"] for request in requests] == [traceparent]


async def test_a_reply_that_is_not_json_is_text(fleet):
    await serve(fleet, b"Sunny")

    assert (await call(fleet.client, "service"))["output"] == "Sunny"


async def test_a_reply_with_nothing_but_an_error_fails_the_call(fleet):
    await serve(fleet, b'{"error": "No such city."}')

    assert (await call(fleet.client, "service"))["error"] == {"code": "tool_error", "message": "No such city."}


async def test_the_error_of_a_nats_micro_service_fails_the_call(fleet):
    service = await nats.micro.add_service(fleet.nats, name="weather", version="1.0.0")
    subject = f"tools.{token_hex(4)}"

    async def refuse(request):
        await request.respond_error("404", "No such city.")

    await service.add_endpoint(name="forecast", subject=subject, handler=refuse)
    await fleet.apply({"tools": {"service": {"type": "nats", "subject": subject}}})

    assert (await call(fleet.client, "service"))["error"]["message"] == "No such city."
    await service.stop()


async def test_a_silent_service_is_asked_once_and_times_out(fleet):
    requests = await serve(fleet, None, timeout=0.3)

    assert (await call(fleet.client, "service"))["error"]["code"] == "timeout"
    assert len(requests) == 1


async def test_an_absent_service_fails_the_call_at_once(fleet):
    await fleet.apply({"tools": {"service": {"type": "nats", "subject": "tools.nobody"}}})

    assert "No service answers" in (await call(fleet.client, "service"))["error"]["message"]


async def test_headers_too_large_for_nats_are_refused_and_the_runtime_stays_connected(fleet):
    requests = await serve(fleet, b"1", parameters=schema(x="string"), headers={"X": "{x}"})

    result = await call(fleet.client, "service", {"x": "x" * (fleet.nats.max_payload * 2 // 3)})

    assert (result["error"]["code"], requests) == ("limit_exceeded", [])
    assert (await call(fleet.client, "service"))["output"] == 1


@pytest.mark.parametrize("subject", ["NS.api.runs.get", "$JS.API.INFO", "_INBOX.a", "a.*", "a b", "a..b", "a.{x}", ""])
async def test_a_subject_of_the_fleet_or_of_nats_or_a_malformed_one_is_refused(fleet, subject):
    with pytest.raises(errors.InvalidManifest, match="subject"):
        await fleet.apply({"tools": {"bad": {"type": "nats", "subject": subject.replace("NS", fleet.namespace)}}})


async def test_an_mcp_server_on_stdio_is_discovered_and_started_again_once_it_has_died(fleet):
    await fleet.apply({"tools": {"local": {"type": "mcp", "command": sys.executable, "args": [MCP_SERVER]}}})

    died = await call(fleet.client, "local/die", {"log": str(fleet.folder / "log")})

    assert "add" in [tool["name"] for tool in (await fleet.client.component("tool:local")).tools]
    assert died["error"]["code"] == "tool_error"
    assert (await call(fleet.client, "local/add", {"a": 2, "b": 3}))["output"]["sum"] == 5


async def test_an_mcp_server_on_http_fails_calls_while_it_is_down_and_serves_them_once_it_is_back(fleet):
    server = Process([sys.executable, MCP_SERVER, str(port := free_port())], fleet.folder / "mcp.log")
    try:
        await eventually(lambda: listening(port))
        await fleet.apply({"tools": {"far": {"type": "mcp", "url": f"http://127.0.0.1:{port}/mcp"}}})
        server.kill()
        down = await call(fleet.client, "far/add", {"a": 2, "b": 3})
        server.start()
        await eventually(lambda: listening(port))
        back = await asyncio.gather(*(call(fleet.client, "far/add", {"a": 2, "b": 3}) for _ in range(3)))
    finally:
        server.kill()

    assert "Cannot connect to the MCP server" in down["error"]["message"]
    assert [result["output"] for result in back] == [{"sum": 5, "pid": server.pid}] * 3


async def test_runs_taken_up_by_a_replica_without_the_servers_tools_wait_for_them(fleet):
    server = Process([sys.executable, MCP_SERVER, str(port := free_port())], fleet.folder / "mcp.log")
    numbers = {"a": 2, "b": 3}
    manifest = caller("far", "add", numbers) | {
        "tools": {"far": {"type": "mcp", "url": f"http://127.0.0.1:{port}/mcp", "approval": True}},
        "graphs": {"adder": {"nodes": {"add": {"tool": "far.add", "input": numbers}}, "output": "=add.sum"}},
    }
    try:
        await eventually(lambda: listening(port))
        await fleet.apply(manifest)
        agent, graph, cancelled = [await fleet.client.invoke(name, "Go.") for name in ("caller", "adder", "caller")]
        hasty = await fleet.client.invoke("caller", "Go.", config={"tool_timeout": 0.1})
        questions = {run: (await run.wait()).interrupts[0].id for run in (agent, graph, cancelled, hasty)}
        server.kill()
        fleet.runtimes[0].kill()
        late = await fleet.add("runtime")
        for run, question in questions.items():
            await run.resume({question: True})
        await eventually(lambda: late.log.count("waits for the tools of tool:far") == len(questions))

        with pytest.raises(errors.Unavailable, match=r"Cannot connect .* waited for tool_timeout"):
            await hasty.result()
        await cancelled.cancel()
        assert (await cancelled.wait()).status == "cancelled"
        server.start()
        assert (json.loads(await agent.result())["sum"], await graph.result()) == (5, 5)
    finally:
        server.kill()
