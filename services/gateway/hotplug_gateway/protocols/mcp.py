"""The route to the MCP server, whose SDK is loaded by the first request for it."""

import asyncio
from functools import cache
from importlib.util import find_spec
from pkgutil import resolve_name

from fastapi import APIRouter, Request, Response

from hotplug.types.errors import InvalidRequest, Unsupported
from hotplug_gateway.error_forms import refused_as
from hotplug_gateway.ownership import Users
from hotplug_gateway.routing import STREAMED, TheGateway, needs

router = APIRouter(tags=["MCP"])


@cache
def _exchange() -> "type[Response]":
    if find_spec("mcp") is None:
        raise Unsupported("This gateway has no MCP server. Install hotplug[mcp] on it.")
    exchange: type[Response] = resolve_name("hotplug_gateway.protocols.mcp_server:Exchange")
    return exchange


@router.post(
    "/mcp",
    responses={200: STREAMED, 202: {"description": "A notification was taken."}, **refused_as("application/json")},
    **needs("invoke", users=Users.PUBLIC),
)
async def mcp(gateway: TheGateway, request: Request) -> Response:
    """MCP over Streamable HTTP, which any gateway can answer. Each agent and each graph is a tool."""
    gateway.check_room()
    if not request.headers.get("content-type", "").lower().startswith("application/json"):
        raise InvalidRequest("The body must be JSON. Send the header `Content-Type: application/json`.")
    if not _exchange.cache_info().currsize:
        await asyncio.to_thread(_exchange)  # Loading the SDK would stall the other requests.
    return _exchange()(await request.body())
