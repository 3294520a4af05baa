"""How a route states who may call it, and the body and the query that it takes."""

from typing import Annotated, Any

from fastapi import Depends, Header
from fastapi.dependencies.models import Dependant
from pydantic import BaseModel, ConfigDict
from starlette.convertors import PathConvertor, register_url_convertor
from starlette.requests import HTTPConnection, Request

from hotplug.types.errors import InvalidRequest, suggest
from hotplug.types.ids import OwnerName
from hotplug.types.parsing import M, read_body, read_object
from hotplug.types.runs import Owner
from hotplug_gateway import streams
from hotplug_gateway.callers import Caller
from hotplug_gateway.gateway import Gateway
from hotplug_gateway.guard import until_answered
from hotplug_gateway.ownership import Users, check_route, owner_for
from hotplug_gateway.settings import Role

BUILT_AT_ONCE = ConfigDict(defer_build=False)
"""For a model of query parameters. Built at its first request, it makes pydantic warn of FastAPI's alias."""
ID_IN_QUERY = "-"
"""In place of the last id in a path, it says that the query parameter `id` has that id."""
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


def needs(role: Role, body: type[BaseModel] | None = None, *, users: Users = Users.NEVER) -> dict[str, Any]:
    """Arguments for a route's decorator, which say who may call it.

    `role` is what the operator's own services need. `users` is the rule for end users, who are refused without one:

    - `Users.OWN_RUN` for a route about the run `{run_id}`;
    - `Users.OWN_DATA` for one about threads or other data of an owner, which takes `owner: TheOwner`;
    - `Users.PUBLIC` for one that starts runs with `gateway.invoke(caller, ...)`.

    See `ownership`. The route reads its body with `body_of`, so only once the caller is known.
    """
    extra: dict[str, Any] = {"security": [{"token": [role]}], "x-end-users": users.value}
    if body:
        schema = body.model_json_schema(ref_template=SCHEMAS)
        extra["requestBody"] = {"required": "required" in schema, "content": {"application/json": {"schema": schema}}}
    return {"dependencies": [requiring(role, users)], "openapi_extra": extra}


def requiring(role: Role | None, users: Users = Users.NEVER) -> Any:
    """The dependency of every API route. It checks the caller, unless anyone may call, and then the query."""

    async def check(connection: HTTPConnection) -> None:
        if connection.scope["query_string"]:
            _take_id_from_query(connection)
        caller = await _admitted(connection, role, users) if role else Caller()
        connection.state.caller = caller
        if connection.scope["query_string"]:
            _refuse_unknown_query(connection)
        if caller.is_end_user:
            until_answered(connection).enter_context(Gateway.of(connection).serving(caller))

    return Depends(check)


async def _admitted(connection: HTTPConnection, role: Role, users: Users) -> Caller:
    gateway = Gateway.of(connection)
    caller = await gateway.access.caller(connection)
    if caller.is_end_user:
        await check_route(users, caller, connection, gateway.client)
    else:
        gateway.access.require(caller, role)
    return caller


def _take_id_from_query(connection: HTTPConnection) -> None:
    """Reads `/threads/-/messages?id=..` as a request about the thread `..`.

    Browsers and proxies tidy up dots and slashes in a path, even escaped ones, and would so name another thread or
    artifact. They leave a query alone.
    """
    name = next(reversed(connection.path_params), None)
    if name and connection.path_params[name] == ID_IN_QUERY and "id" in connection.query_params:
        connection.path_params[name] = connection.query_params["id"]
        connection.state.has_id_in_query = True


def _refuse_unknown_query(connection: HTTPConnection) -> None:
    """A filter that was passed over would give more than its caller asked for."""
    route = connection.scope["route"]
    read_by_route = (getattr(route, "openapi_extra", None) or {}).get("parameters", ())
    known = _query_names(route.dependant) + [each["name"] for each in read_by_route if each["in"] == "query"]
    if getattr(connection.state, "has_id_in_query", False):
        known.append("id")
    for name in connection.query_params:
        if name not in known:
            raise InvalidRequest(f"This route has no query parameter {name[:80]!r}. {suggest(name, known)}")


def _query_names(dependant: Dependant) -> list[str]:
    """A function takes its query parameters one by one, as the fields of a model, or through its dependencies."""
    names = [name for dependency in dependant.dependencies for name in _query_names(dependency)]
    for parameter in dependant.query_params:
        names += getattr(parameter.field_info.annotation, "model_fields", [parameter.alias])
    return names


async def body_of(request: Request, model: type[M]) -> M:
    """Read as a body on NATS is, with the same errors."""
    return read_body(model, read_object(await request.body() or b"{}"))


async def _gateway(connection: HTTPConnection) -> Gateway:
    """FastAPI would run a plain function in a thread."""
    return Gateway.of(connection)


async def _caller(connection: HTTPConnection) -> Caller:
    return Caller.of(connection)


async def _owner(connection: HTTPConnection, tenant: OwnerName | None = None, user: OwnerName | None = None) -> Owner:
    return owner_for(Caller.of(connection), tenant, user)


TheGateway = Annotated[Gateway, Depends(_gateway)]
TheCaller = Annotated[Caller, Depends(_caller)]
TheOwner = Annotated[Owner, Depends(_owner)]
"""Whose data the request is about: the end user's own, or that of the `tenant` and `user` which a service names."""
