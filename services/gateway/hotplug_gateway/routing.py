"""How a route states the role that it needs, and the body and the query that it takes."""

from typing import Annotated, Any

from fastapi import Depends, Header
from fastapi.routing import APIRoute, APIWebSocketRoute
from pydantic import BaseModel
from starlette.convertors import PathConvertor, register_url_convertor
from starlette.requests import HTTPConnection, Request

from hotplug.types.errors import InvalidRequest, suggest
from hotplug.types.parsing import M, read_body, read_object
from hotplug_gateway import streams
from hotplug_gateway.gateway import Gateway
from hotplug_gateway.settings import Role

SCHEMAS = "#/components/schemas/{model}"
_MESSAGE = {"type": "object", "properties": {"id": {"type": "string"}, "data": {"type": "string"}}}
STREAMED: dict[str, Any] = {"content": {streams.MEDIA_TYPE: {"schema": _MESSAGE}}}
"""In OpenAPI, an answer that may be SSE. The schema is that of each message."""

IdempotencyKey = Annotated[
    str | None, Header(max_length=256, description="Sending the same key again repeats the answer, not the work.")
]


class _Text(PathConvertor):
    regex = "(?s:.+)"


register_url_convertor("text", _Text())  # `{name:text}` takes any text, slashes and line breaks included.


def needs(role: Role, body: type[BaseModel] | None = None) -> dict[str, Any]:
    """Arguments for a route's decorator. The route reads its body with `body_of`, so only once the role is known."""
    extra: dict[str, Any] = {"security": [{"token": [role]}]}
    if body:
        schema = body.model_json_schema(ref_template=SCHEMAS)
        extra["requestBody"] = {"required": "required" in schema, "content": {"application/json": {"schema": schema}}}
    return {"dependencies": [requiring(role)], "openapi_extra": extra}


def requiring(role: Role | None) -> Any:
    """The dependency of every API route. It checks the caller's role, unless anyone may call, and then the query."""

    async def check(connection: HTTPConnection) -> None:
        if role:
            Gateway.of(connection).access.require(connection, role)
        if connection.scope["query_string"]:
            _refuse_unknown_query(connection)

    return Depends(check)


def _refuse_unknown_query(connection: HTTPConnection) -> None:
    """A filter that was passed over would give more than its caller asked for."""
    known = _query_names(connection.scope["route"])
    for name in connection.query_params:
        if name not in known:
            raise InvalidRequest(f"This route has no query parameter {name[:80]!r}. {suggest(name, known)}")


def _query_names(route: APIRoute | APIWebSocketRoute) -> list[str]:
    """A route's function takes its query parameters one by one, or as the fields of a model."""
    names: list[str] = []
    for parameter in route.dependant.query_params:
        names += getattr(parameter.field_info.annotation, "model_fields", [parameter.alias])
    return names


async def body_of(request: Request, model: type[M]) -> M:
    """Read as a body on NATS is, with the same errors."""
    return read_body(model, read_object(await request.body() or b"{}"))


async def _gateway(connection: HTTPConnection) -> Gateway:
    """FastAPI would run a plain function in a thread."""
    return Gateway.of(connection)


TheGateway = Annotated[Gateway, Depends(_gateway)]
