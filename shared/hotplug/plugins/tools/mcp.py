"""`type: mcp`: the tools of an MCP server. An entry can be checked without the SDK."""

import asyncio
from collections.abc import Iterator
from importlib import import_module
from typing import Annotated

from pydantic import Field

from hotplug.extensions.factories import BuildContext, Factory
from hotplug.plugins.tools.remote import HeaderName
from hotplug.types.errors import InvalidManifest, Problem, Unsupported
from hotplug.types.specs import PUBLIC, ToolOptions


class McpSpec(Factory, ToolOptions):
    """A server that each runtime starts (`command`) or reaches by streamable HTTP (`url`). Needs the `mcp` extra."""

    command: Annotated[str | None, PUBLIC] = None
    """A program on the runtime's machine. No shell reads it."""
    args: tuple[str, ...] = ()
    """The program's arguments."""
    env: dict[str, str] = Field(default={}, repr=False)
    """The program's variables. Of the runtime's own it gets only a few, such as PATH and HOME."""
    cwd: Annotated[str | None, PUBLIC] = None
    """The folder to start it in."""
    url: str | None = None
    """In place of `command`: the address of a server on streamable HTTP."""
    headers: dict[HeaderName, str] = Field(default={}, repr=False)
    """Headers for each request to it."""
    only: tuple[str, ...] | None = None
    """The tools to offer, by the server's names. By default all."""
    prefix: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{0,32}$")] = ""
    """Goes before each tool's name, to tell two servers' tools apart."""

    def problems(self) -> Iterator[Problem]:
        if bool(self.command) == bool(self.url):
            yield InvalidManifest.problem("Give either `command`, for stdio, or `url`, for streamable HTTP.")
            return
        needed, strays = ("command", ("args", "env", "cwd")) if self.url else ("url", ("headers",))
        for key in strays:
            if getattr(self, key):
                yield InvalidManifest.problem(f"This key goes with `{needed}` only.", path=(key,))
        if self.url and not self.url.startswith(("http://", "https://", "${")):
            yield InvalidManifest.problem("It must start with http:// or https://.", path=("url",))

    async def build(self, build_context: BuildContext) -> object:
        try:  # The import takes a second, and runs must go on.
            module = await asyncio.to_thread(import_module, "hotplug.plugins.tools.mcp_client")
        except ImportError as error:
            raise Unsupported(f"It needs the MCP SDK ({error}). Install hotplug[mcp] on every runtime.") from None
        return await module.McpServer(self, build_context).start()
