"""Which of an MCP server's tools can be offered. One odd tool must not cost an entry all the others."""

import logging
from typing import Any

from mcp import Client, types
from mcp_types.methods import validate_server_result
from pydantic import ValidationError

from hotplug.types.base import Json
from hotplug.types.errors import InvalidSchema
from hotplug.types.schemas import violation

log = logging.getLogger(__name__)

_STRICTEST_VERSION = "2025-11-25"
"""Later versions of the protocol allow more in a tool's schemas."""


async def list_tools(client: Client) -> dict[str, types.Tool]:
    """Every page. Only a missing cursor ends the list, or one that came before: empty text is a cursor."""
    tools: dict[str, types.Tool] = {}
    cursor: str | None = None
    seen: set[str | None] = set()
    while cursor not in seen:
        seen.add(cursor)
        page = await client.list_tools(cursor=cursor)
        tools |= {tool.name: tool for tool in page.tools}
        cursor = page.next_cursor
    return tools


def why_unusable(tool: types.Tool) -> str | None:
    """Why a tool cannot be offered to a model, or None if it can."""
    if tool.execution and tool.execution.task_support == "required":
        return "It runs only as an MCP task, and Hotplug does not offer those."
    return _schema_fault(tool.input_schema)


def _schema_fault(schema: Json) -> str | None:
    """Why values cannot be checked against a schema, or None if they can."""
    try:
        violation(schema, {})
    except InvalidSchema as error:
        return error.message
    return None


async def mend_listing(message: Any, call_next: Any) -> Any:
    """Middleware for the SDK, which refuses a whole page of tools if one of them is not quite to the letter."""
    result = await call_next(message)
    if message.method != "tools/list" or not isinstance(result.get("tools"), list):
        return result
    readable = []
    for tool in [_mended(listed) for listed in result["tools"] if isinstance(listed, dict)]:
        if fault := _fault_in(tool):
            log.warning("The MCP tool %r is not offered. %s", tool.get("name"), fault)
        else:
            readable.append(tool)
    return result | {"tools": readable}


def _mended(listed: dict[str, Json]) -> dict[str, Json]:
    """The fields that Hotplug reads. Servers often leave out `type: object`, or the whole schema of no arguments."""
    tool = {key: listed[key] for key in ("name", "title", "description", "execution") if listed.get(key) is not None}
    parameters = listed.get("inputSchema") or {}
    if isinstance(parameters, dict):
        tool["inputSchema"] = {"type": "object"} | _without_nulls(parameters)
    returns = listed.get("outputSchema")
    if returns and not _fault_in(tool | {"outputSchema": returns}) and not _schema_fault(returns):
        tool["outputSchema"] = returns
    return tool


def _without_nulls(schema: dict[str, Json]) -> dict[str, Json]:
    """Servers in Go write an empty `required` as null."""
    return {keyword: value for keyword, value in schema.items() if value is not None}


def _fault_in(tool: dict[str, Json]) -> str | None:
    """What the SDK would refuse a listing of this one tool for."""
    try:
        validate_server_result("tools/list", _STRICTEST_VERSION, {"tools": [tool]})
    except ValidationError as error:
        fault = error.errors()[0]
        return f"{'.'.join(map(str, fault['loc'][2:]))}: {fault['msg']}."
    return None
