"""The ASGI application, and its OpenAPI document."""

from functools import cache
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect

from hotplug.types.base import encode
from hotplug_gateway import error_forms, problems
from hotplug_gateway.gateway import Gateway
from hotplug_gateway.guard import Guard
from hotplug_gateway.protocols import ag_ui, mcp, ui_stream
from hotplug_gateway.protocols.v1 import chat, models, responses
from hotplug_gateway.routes import backtests, console, documents, events, fleet, invokes, registry, runs, usage
from hotplug_gateway.routing import SCHEMAS

ROUTERS = [
    module.router
    for module in (
        invokes,
        events,
        runs,
        usage,
        documents,
        registry,
        backtests,
        fleet,
        models,
        chat,
        responses,
        ag_ui,
        ui_stream,
        mcp,
        console,
    )
]

_PROBLEM = {
    "description": "A refusal or a failure.",
    "content": {error_forms.MEDIA_TYPE: {"schema": {"$ref": SCHEMAS.format(model="ProblemDetails")}}},
}


def _routed() -> FastAPI:
    app = FastAPI(
        title="Hotplug",
        version=version("hotplug"),
        summary="Start, watch and steer a fleet's runs, and change what it is made of.",
        openapi_url=None,
        redirect_slashes=False,
        telemetry={"operation_spans": False, "logs": False},
        responses={"default": _PROBLEM},
        generate_unique_id_function=lambda route: route.name,
    )
    for router in ROUTERS:
        app.include_router(router)
    return app


@cache
def openapi() -> dict[str, Any]:
    document = _routed().openapi()
    components = document["components"]
    components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    schemas = [problems.ProblemDetails.model_json_schema(ref_template=SCHEMAS)]
    components["schemas"]["ProblemDetails"] = schemas[0]
    for path in document["paths"].values():
        for operation in path.values():
            schemas += [each["schema"] for each in operation.get("requestBody", {}).get("content", {}).values()]
    for schema in schemas:
        components["schemas"] = schema.pop("$defs", {}) | components["schemas"]
    return document


def create_app(gateway: Gateway) -> FastAPI:
    app = _routed()
    settings = gateway.settings
    app.state.gateway = gateway
    app.add_route("/openapi.json", _document)
    app.exception_handlers.update({**problems.HANDLERS, ClientDisconnect: _gone})
    app.add_middleware(Guard, gateway.access, settings.max_body_bytes)
    if origins := settings.allowed_origins:
        exposed = ["location", "hotplug-run-id", "mcp-session-id", "retry-after", "www-authenticate", "x-should-retry"]
        app.add_middleware(CORSMiddleware, origins, allow_methods=["*"], allow_headers=["*"], expose_headers=exposed)
    return app


async def _document(request: Request) -> Response:
    return Response(encode(openapi()), media_type="application/json")


async def _gone(request: Request, error: ClientDisconnect) -> Response:
    """Nobody is left to read this."""
    return Response(status_code=400)
