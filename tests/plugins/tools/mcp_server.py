"""An MCP server on the official SDK: on stdio, or given a port, on streamable HTTP."""

import asyncio
import os
import sys

from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("workshop", log_level="WARNING")


@server.tool()
def add(a: int, b: int) -> dict[str, int]:
    """Adds two numbers."""
    return {"sum": a + b, "pid": os.getpid()}


@server.tool(name="env.read", structured_output=False)
def read_env(name: str) -> str:
    return os.environ.get(name, "unset")


@server.tool()
def refuse() -> str:
    raise ToolError("The workshop is shut.")


@server.tool(structured_output=False)
async def count(ctx: Context) -> str:
    await ctx.report_progress(1, 2, "Halfway")
    return ctx.request_context.meta["hotplug/idempotency-key"]


@server.tool()
def draw() -> Image:
    return Image(data=b"\x89PNG", format="png")


@server.tool()
async def hang() -> str:
    await asyncio.Event().wait()


@server.tool()
def die(log: str) -> str:
    with open(log, "a") as file:  # noqa: PTH123
        file.write("called\n")
    os._exit(1)


if __name__ == "__main__":
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1])) if sys.argv[1:] else server.run()
