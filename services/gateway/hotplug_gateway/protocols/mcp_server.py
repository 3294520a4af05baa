"""Agents and graphs as MCP tools."""

import logging
from functools import cache, partial
from importlib.metadata import version
from typing import Any

from mcp import types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.requests import HTTPConnection
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from hotplug.types.base import Json, StrictModel, as_text
from hotplug.types.errors import ComponentNotFound, HotplugError
from hotplug.types.ids import ThreadId
from hotplug.types.parsing import read
from hotplug.types.specs import Descriptor
from hotplug_gateway.callers import Caller
from hotplug_gateway.gateway import Gateway
from hotplug_gateway.protocols.answers import output_of

logging.getLogger("mcp").setLevel(logging.WARNING)  # Below that, it logs each request.

GRAPH = "graph."
"""Before the name of a graph that shares it with an agent."""
_TASK = {"type": "string", "description": "The task, with all that the agent needs to know."}
_THREAD = {"type": "string", "description": "Calls with the same id share one conversation. Leave it out for none."}


class Arguments(StrictModel):
    input: Json
    thread_id: ThreadId | None = None


class Exchange(Response):
    """Hands one request, whose body has been read, to the SDK. Nothing outlives the request."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        gateway = Gateway.of(HTTPConnection(scope))
        unread: list[Message] = [{"type": "http.request", "body": self.body}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        limit = gateway.settings.max_body_bytes
        manager = StreamableHTTPSessionManager(_server(gateway), stateless=True, max_request_body_size=limit)
        with gateway.counted():
            async with manager.run():
                await manager.handle_request(scope, replay, send)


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
    tools += [_tool(GRAPH * (graph.name in taken) + graph.name, graph, graph.input_schema or {}) for graph in graphs]
    return types.ListToolsResult(tools=tools)


def _tool(name: str, described: Descriptor, input_schema: dict[str, Json]) -> types.Tool:
    properties = {"input": _nested(input_schema), "thread_id": _THREAD}
    return types.Tool(
        name=name,
        title=described.display_name,
        description=described.description or f"Runs the {described.name} {described.kind}.",
        input_schema={"type": "object", "properties": properties, "required": ["input"]},
    )


def _nested(schema: Json) -> Json:
    """The schema with its references made to hold under `input`."""
    if isinstance(schema, list):
        return [_nested(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    moved = {key: _nested(value) for key, value in schema.items()}
    if isinstance(target := schema.get("$ref"), str) and target.partition("/")[0] == "#":
        moved["$ref"] = f"#/properties/input{target[1:]}"
    return moved


async def _call(
    gateway: Gateway, context: ServerRequestContext[Any], params: types.CallToolRequestParams
) -> types.CallToolResult:
    caller = _caller(context)
    try:
        arguments = read(Arguments, params.arguments or {})
        target = await _target(gateway, caller, params.name)
        run = await gateway.invoke(
            caller, target, arguments.input, thread_id=arguments.thread_id, config={"fail_fast": True}
        )
        output = output_of(await run.wait())
    except HotplugError as error:
        return types.CallToolResult(content=[types.TextContent(text=f"{error.code}: {error.message}")], is_error=True)
    structured = output if isinstance(output, dict) else None
    return types.CallToolResult(content=[types.TextContent(text=as_text(output))], structured_content=structured)


async def _target(gateway: Gateway, caller: Caller, name: str) -> str:
    if name.startswith(GRAPH):
        return f"graph:{name.removeprefix(GRAPH)}"
    try:
        described = await gateway.describe(caller, f"agent:{name}")
    except ComponentNotFound:
        return f"graph:{name}"
    return f"agent:{name}" if described else await gateway.client.target(name)
