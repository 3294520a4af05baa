"""Cancelling, for clients that speak MCP from before 2026-07-28.

Such a client cancels a call with a notification, which may reach any gateway. So each client gets a random session id,
and a call's run gets a tag made from that and from the request's id. No gateway keeps anything of a session.
"""

import asyncio
from secrets import token_hex
from typing import Literal

from pydantic import BaseModel, Field, ValidationError
from starlette.requests import HTTPConnection

from hotplug_gateway import ownership
from hotplug_gateway.callers import Caller
from hotplug_gateway.gateway import Gateway
from hotplug_gateway.idempotency import keyed_id

SESSION = "mcp-session-id"
_WAITS_FOR_RUN = (0, 0.2, 0.8, 4)
"""Seconds before each look for the run. A notification can overtake the call that it cancels."""


class _CancelledParams(BaseModel):
    request_id: int | str = Field(alias="requestId")


class _Cancelled(BaseModel):
    method: Literal["notifications/cancelled"]
    params: _CancelledParams


def new_session(connection: HTTPConnection) -> list[tuple[bytes, bytes]]:
    """The header for the answer to `initialize`, which is the one request that names no protocol version."""
    if SESSION in connection.headers or "mcp-protocol-version" in connection.headers:
        return []
    return [(SESSION.encode(), token_hex(16).encode())]


def tags(connection: HTTPConnection, request_id: int | str | None) -> list[str]:
    """The tags of a call's run. A call outside a session has none."""
    digest = keyed_id(connection.headers.get(SESSION), request_id)
    return [f"mcp:{digest}"] if digest else []


def honour(connection: HTTPConnection, body: bytes) -> None:
    """If the body is a notification that cancels a call, this cancels the call's run."""
    try:
        request_id = _Cancelled.model_validate_json(body).params.request_id
    except ValidationError:
        return
    gateway = Gateway.of(connection)
    for tag in tags(connection, request_id):
        gateway.service.tasks.spawn(_cancel(gateway, Caller.of(connection), tag))


async def _cancel(gateway: Gateway, caller: Caller, tag: str) -> None:
    for seconds in _WAITS_FOR_RUN:
        await asyncio.sleep(seconds)
        for run in (await gateway.client.runs(tag=tag, limit=1)).runs:
            if ownership.owns(caller, run):
                await gateway.client.cancel(run.run_id)
            return
