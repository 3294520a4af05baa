"""Agents and graphs as MCP tools."""

import asyncio
import logging
from contextlib import aclosing, suppress
from functools import cache, partial
from importlib.metadata import version
from itertools import count
from typing import Any

from mcp import types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.shared.exceptions import MCPError
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS
from starlette.requests import HTTPConnection
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from hotplug.events.run import Run
from hotplug.types.base import Json, StrictModel, as_text
from hotplug.types.errors import ComponentNotFound, HotplugError, Interrupted, InvalidName
from hotplug.types.events import EventFilter
from hotplug.types.ids import ThreadId
from hotplug.types.parsing import read
from hotplug.types.specs import Descriptor
from hotplug_gateway.callers import Caller
from hotplug_gateway.gateway import Gateway
from hotplug_gateway.protocols import mcp_cancels
from hotplug_gateway.protocols.answers import output_of
from hotplug_gateway.sign_in import while_signed_in

logging.getLogger("mcp").setLevel(logging.WARNING)  # Below that, it logs each request.

GRAPH = "graph."
"""Before the name of a graph that shares it with an agent."""
PROGRESS_SECONDS = 5
"""The longest time between two progress notifications."""
_STEPS = EventFilter(kinds=("tool.started", "tool.progress", "graph.node_started"))
_TASK = {"type": "string", "description": "The task, with all that the agent needs to know."}
_THREAD = {"type": "string", "description": "Calls with the same id share one conversation. Leave it out for none."}


class Arguments(StrictModel):
    """What every tool takes."""

    input: Json
    thread_id: ThreadId | None = None


class Exchange(Response):
    """Hands one request, whose body has been read, to the SDK. Nothing outlives the request."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        connection = HTTPConnection(scope)
        gateway = Gateway.of(connection)
        unread: list[Message] = [{"type": "http.request", "body": self.body}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        async def send_with_session(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *mcp_cancels.new_session(connection)]
            await send(message)

        mcp_cancels.honour(connection, bytes(self.body))
        limit = gateway.settings.max_body_bytes
        manager = StreamableHTTPSessionManager(_server(gateway), stateless=True, max_request_body_size=limit)
        with gateway.counted():
            async with manager.run():
                await manager.handle_request(scope, replay, send_with_session)


@cache
def _server(gateway: Gateway) -> Server[Any]:
    return Server(
        "hotplug",
        version=version("hotplug"),
        on_list_tools=partial(_list, gateway),
        on_call_tool=partial(_call, gateway),
        get_tool_input_schema=lambda name: None,  # No tool takes arguments from headers, so no call needs the list.
    )


def _caller(context: ServerRequestContext[Any]) -> Caller:
    assert context.request
    return Caller.of(context.request)


async def _list(gateway: Gateway, context: ServerRequestContext[Any], params: object) -> types.ListToolsResult:
    agents = await gateway.components(_caller(context), "agent")
    graphs = await gateway.components(_caller(context), "graph")
    taken = {agent.name for agent in agents}
    tools = [_tool(agent.name, agent, _TASK) for agent in agents]
    for graph in graphs:
        name = GRAPH + graph.name if graph.name in taken else graph.name
        tools.append(_tool(name, graph, graph.input_schema or {}))
    return types.ListToolsResult(tools=tools)


def _tool(name: str, described: Descriptor, input_schema: dict[str, Json]) -> types.Tool:
    properties = {"input": _nested(input_schema, "input"), "thread_id": _THREAD}
    return types.Tool(
        name=name,
        title=described.display_name,
        description=described.description or f"Runs the {described.name} {described.kind}.",
        input_schema={"type": "object", "properties": properties, "required": ["input"]},
        output_schema=_output_schema(described),
    )


def _output_schema(described: Descriptor) -> dict[str, Json] | None:
    schema = _promised_schema(described)
    if _wraps_output(described):
        return {"type": "object", "properties": {"result": _nested(schema, "result")}, "required": ["result"]}
    return schema if schema.get("type") == "object" else None


def _promised_schema(described: Descriptor | None) -> dict[str, Json]:
    """After a handoff, the answer may follow another agent's schema."""
    if described is None or described.handoffs:
        return {}
    return described.output_schema or {}


def _wraps_output(described: Descriptor | None) -> bool:
    """Clients before MCP 2026-07-28 take only an object as structured content, so another type goes under `result`."""
    schema = _promised_schema(described)
    return "type" in schema and "object" not in schema["type"]


def _nested(schema: Json, name: str) -> Json:
    """The schema with its references made to hold under the property `name`."""
    if isinstance(schema, list):
        return [_nested(item, name) for item in schema]
    if not isinstance(schema, dict):
        return schema
    moved = {key: _nested(value, name) for key, value in schema.items()}
    target = schema.get("$ref")
    if isinstance(target, str) and target.partition("/")[0] == "#":
        moved["$ref"] = f"#/properties/{name}{target[1:]}"
    return moved


async def _call(
    gateway: Gateway, context: ServerRequestContext[Any], params: types.CallToolRequestParams
) -> types.CallToolResult:
    assert context.request
    caller = _caller(context)
    try:
        target, described = await _target(gateway, caller, params.name)
        arguments = read(Arguments, params.arguments or {})
        run = await gateway.invoke(
            caller,
            target,
            arguments.input,
            thread_id=arguments.thread_id,
            tags=mcp_cancels.tags(context.request, context.request_id),
            config={"fail_fast": True},
        )
        output = await _output(gateway, context, run)
    except HotplugError as error:
        return types.CallToolResult(content=[types.TextContent(text=f"{error.code}: {error.message}")], is_error=True)
    structured = {"result": output} if _wraps_output(described) else output
    return types.CallToolResult(
        content=[types.TextContent(text=as_text(output))],
        structured_content=structured if isinstance(structured, dict) else None,
    )


async def _target(gateway: Gateway, caller: Caller, name: str) -> tuple[str, Descriptor | None]:
    """The agent or the graph behind a tool's name, and its description if a registry is up to give one."""
    is_graph = name.startswith(GRAPH)
    candidates = [f"graph:{name.removeprefix(GRAPH)}"] if is_graph else [f"agent:{name}", f"graph:{name}"]
    for component in candidates:
        try:
            described = await gateway.describe(caller, component)
        except (ComponentNotFound, InvalidName):
            continue
        if described is None and not is_graph:
            return await gateway.client.target(name), None
        return component, described
    raise MCPError(types.INVALID_PARAMS, f"Unknown tool {name[:160]!r}. `tools/list` gives the names.")


async def _output(gateway: Gateway, context: ServerRequestContext[Any], run: Run) -> Json:
    """Waits for the run. Its last event has the output, so its record is read only if it has paused."""
    try:
        async with while_signed_in(_caller(context)):
            if context.meta and "progress_token" in context.meta:
                await _report_progress(context, run)
            with suppress(Interrupted):
                return await run.result()
            return output_of(await run.wait())
    except asyncio.CancelledError:
        # Since MCP 2026-07-28 a client cancels by hanging up. Before that, hanging up does not mean so.
        if context.protocol_version not in HANDSHAKE_PROTOCOL_VERSIONS and not gateway.stopping.is_set():
            gateway.service.tasks.spawn(run.cancel())
        raise


async def _report_progress(context: ServerRequestContext[Any], run: Run) -> None:
    """Until the run stops. A client that hears of progress starts its timeout again, so a quiet run reports too."""
    numbers = count(1)
    doing = "Working"

    async def report() -> None:
        await context.session.report_progress(next(numbers), message=doing)

    async def keep_reporting() -> None:
        while True:
            await report()
            await asyncio.sleep(PROGRESS_SECONDS)

    reporting = asyncio.create_task(keep_reporting())
    try:
        async with aclosing(run.events(filter=_STEPS)) as events:
            async for event in events:
                if event.kind == "tool.progress":
                    doing = as_text(event.payload.get("message") or doing)
                else:
                    doing = f"Running {event.payload.get('name') or event.payload.get('node') or 'a step'}"
                await report()
    finally:
        reporting.cancel()
