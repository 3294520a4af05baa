"""An MCP server through the official SDK: connecting, connecting again, and calling."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import count
from typing import Any, Self, cast
from uuid import uuid4

import httpx2
from mcp import Client, StdioServerParameters, types
from mcp.client import Transport
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError
from pydantic import ValidationError

from hotplug.extensions.context import Context
from hotplug.extensions.factories import BuildContext
from hotplug.extensions.lifecycle import Pool, Started
from hotplug.extensions.secrets import guard
from hotplug.plugins.http import CONNECT_TIMEOUT, proxy_for
from hotplug.plugins.tools.mcp import McpSpec
from hotplug.plugins.tools.mcp_listing import list_tools, mend_listing, why_unusable
from hotplug.plugins.tools.mcp_results import output_of
from hotplug.plugins.tools.remote import MAY_HAVE_RUN
from hotplug.plugins.tools.stderr import Stderr
from hotplug.support.retry import Backoff
from hotplug.types.base import Json
from hotplug.types.errors import InvalidManifest, ToolError, Unavailable, describe, suggest
from hotplug.types.messages import ToolDescriptor
from hotplug.types.results import jsonable
from hotplug.types.schemas import violation

log = logging.getLogger(__name__)

IDEMPOTENCY_KEY = "hotplug/idempotency-key"
"""In the `_meta` of each call."""

BACKOFF = Backoff(1, 5)
"""Between tries to list the tools."""

_LATEST_RESPONSE: ContextVar[list[httpx2.Response]] = ContextVar("latest_response")
"""Holds the server's latest HTTP response to the work in hand, once there is one."""


def _without_excerpt(record: logging.LogRecord) -> bool:
    """The SDK quotes both ends of a line that it cannot parse, and half a secret would not be masked."""
    if record.exc_info and isinstance(record.exc_info[1], ValidationError):
        record.exc_info = None
    return True


logging.getLogger(stdio_client.__module__).addFilter(_without_excerpt)


class McpServer:
    """A call first makes sure that the server is there, and connects again if not. So no call is ever sent twice."""

    def __init__(self, spec: McpSpec, build_context: BuildContext) -> None:
        guard(spec.headers | spec.env | {"url": spec.url})
        self._spec = spec
        self._build_context = build_context
        self._tools: list[McpTool] | None = None
        self._failure: Exception = Unavailable("The MCP server has not answered yet.")
        """Why there are no tools."""
        self._tried = asyncio.Event()
        self._connections = Pool()  # One that has been replaced stays open for the calls that are on it.
        self._current: Started | None = None
        self._connecting = asyncio.Lock()
        self._stderr = Stderr(build_context.component)
        """That of the latest child."""

    def tools(self) -> Sequence["McpTool"]:
        """Raises until they are known, so that nobody takes the entry for an empty one, or remembers it so."""
        if self._tools is None:
            raise Unavailable(
                f"{self._build_context.component} has not listed its tools on this replica, which goes on trying. "
                f"{describe(self._failure)}"
            )
        return self._tools

    async def check(self) -> None:
        await self._tried.wait()
        if self._tools is None:
            raise self._failure
        async with self.client():
            pass

    async def start(self) -> Self:
        """Waits for the first try, but does not fail with it: the replica's other components must go on working."""
        listing = asyncio.create_task(self._list_until_known())
        self._build_context.closing.push_async_callback(self._disconnect)
        self._build_context.closing.push_async_callback(asyncio.wait, [listing])
        self._build_context.closing.callback(listing.cancel)
        with suppress(TimeoutError):
            await asyncio.wait_for(self._tried.wait(), self._build_context.host.settings.prepare_timeout / 2)
        return self

    async def _list_until_known(self) -> None:
        seconds = self._build_context.host.settings.prepare_timeout
        late = Unavailable(f"The MCP server did not answer within prepare_timeout ({seconds:g} s).")
        for retries in count():
            try:
                async with asyncio.timeout(seconds) as limit:
                    self._tools = await self._list()
                    return
            except Exception as error:
                self._failure = late if limit.expired() else error
            finally:
                self._tried.set()
            await asyncio.sleep(BACKOFF.pause(retries))

    async def _list(self) -> list["McpTool"]:
        async with self.client() as client:
            with _explained("The MCP server did not list its tools"):
                listed = await list_tools(client)
        only = self._spec.only
        offered = []
        wanted_names = listed if only is None else only
        for name in wanted_names:
            if name not in listed:
                raise InvalidManifest(f"The server has no tool {name!r}. {suggest(name, listed)}")
            reason = why_unusable(listed[name])
            if reason is None:
                offered.append(McpTool(self, name, self._descriptor(listed[name])))
            elif only is None:
                log.warning("%s does not offer %r. %s", self._build_context.component, name, reason)
            else:
                raise InvalidManifest(f"The tool {name!r} cannot be offered. {reason} Take it out of `only`.")
        return offered

    def _descriptor(self, tool: types.Tool) -> ToolDescriptor:
        """What the server says of a tool's safety is only a hint, so `idempotent` and `approval` are the entry's."""
        fields = self._spec.descriptor_fields()
        fields["description"] = tool.description or tool.title or ""
        name = self._spec.prefix + tool.name
        return ToolDescriptor(name=name, parameters=tool.input_schema, returns=tool.output_schema, **fields)

    @asynccontextmanager
    async def client(self) -> AsyncIterator[Client]:
        seen = self._current
        gone = seen is not None and not await _answers(cast("Client", seen.instance))
        async with self._connecting:
            if self._current is None or (gone and self._current is seen):
                await self._disconnect()
                self._current = await self._hold(uuid4().bytes)
            held = await self._hold(self._current.fingerprint)
        try:
            yield cast("Client", held.instance)
        finally:
            await self._connections.release(held)

    async def _hold(self, connection: bytes) -> Started:
        try:
            with _explained("Cannot connect to the MCP server"):
                return await self._connections.acquire(self._build_context.component, connection, self._connect)
        except ToolError as error:
            remedy = "Check `url` and `headers`" if self._spec.url else "Check `command`, and the runtime's log"
            line = self._stderr.last_line
            said = f" Its last line was {line[:300]!r}." if line else ""
            raise ToolError(f"{error.message}{said} {remedy}.") from None

    async def _disconnect(self) -> None:
        if current := self._current:
            self._current = None
            await self._connections.release(current)

    async def _connect(self, closing: AsyncExitStack) -> Client:
        spec = self._spec
        server: Transport
        if spec.url:
            http = await closing.enter_async_context(_http_client(spec.url, spec.headers))
            most = self._build_context.host.settings.max_value_bytes
            server = streamable_http_client(
                spec.url, http_client=http, max_sse_event_size=most, keep_open_on_network_error=True
            )
        else:
            child = StdioServerParameters(command=spec.command or "", args=list(spec.args), env=spec.env, cwd=spec.cwd)
            self._stderr = Stderr(self._build_context.component)
            server = stdio_client(child, closing.enter_context(self._stderr.pipe()))
        client = Client(server, cache=None, middleware=[mend_listing], validate_tool_results=False)
        return await closing.enter_async_context(client)


def _http_client(url: str, headers: dict[str, str]) -> httpx2.AsyncClient:
    return httpx2.AsyncClient(
        headers=headers,
        timeout=httpx2.Timeout(None, connect=CONNECT_TIMEOUT),
        transport=httpx2.AsyncHTTPTransport(proxy=proxy_for(url)),  # Given this, the client picks no proxy itself.
        event_hooks={"response": [_note_response]},
    )


async def _note_response(response: httpx2.Response) -> None:
    """The SDK sends each message in a copy of its sender's context, so this finds the right `_explained` block."""
    latest = _LATEST_RESPONSE.get(None)
    if latest is not None and response.request.method == "POST":
        latest[:] = [response]


@contextmanager
def _explained(what_happened: str) -> Iterator[None]:
    """Turns a failure into a `ToolError` that gives the HTTP status, which the SDK's errors leave out."""
    latest: list[httpx2.Response] = []
    token = _LATEST_RESPONSE.set(latest)
    try:
        yield
    except ToolError:
        raise
    except Exception as error:
        cause = describe(error)
        if latest and not latest[0].is_success:
            cause = f"HTTP {latest[0].status_code} {latest[0].reason_phrase}; {cause}"
        raise ToolError(f"{what_happened} ({cause}).") from None
    finally:
        _LATEST_RESPONSE.reset(token)


async def _answers(client: Client) -> bool:
    """The protocol versions that have `server/discover` have no `ping`."""
    try:
        if client.session.discover_result:
            await client.session.send_discover(client.protocol_version)
        else:
            await client.session.send_ping()
    except Exception as error:
        return isinstance(error, MCPError) and error.code == types.METHOD_NOT_FOUND
    return True


@dataclass(frozen=True, eq=False)
class McpTool:
    """One tool of a server. `name` is the server's own, without the entry's prefix."""

    server: McpServer
    name: str
    descriptor: ToolDescriptor

    async def call(self, arguments: dict[str, Json], ctx: Context) -> Json:
        async def report(progress: float, total: float | None, message: str | None) -> None:
            ctx.progress(message or "", progress=progress, total=total)

        meta: Any = {IDEMPOTENCY_KEY: ctx.idempotency_key}
        async with self.server.client() as client:
            with _explained("The call to the MCP server failed"):
                try:
                    result = await client.call_tool(self.name, arguments, progress_callback=report, meta=meta)
                except ConnectionClosedError:
                    raise ToolError(f"The MCP server went away during the call. {MAY_HAVE_RUN}") from None
        self._check(result)
        return await output_of(result, ctx)

    def _check(self, result: types.CallToolResult) -> None:
        """In place of the SDK's own check, whose validator reads neither ECMAScript patterns nor decimal multiples."""
        schema = self.descriptor.returns
        if schema and not result.is_error and (fault := violation(schema, jsonable(result.structured_content))):
            raise ToolError(f"{self.name} ran, but its structured content does not fit its outputSchema. {fault}")
