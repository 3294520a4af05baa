"""Starting runs."""

from datetime import timedelta
from typing import Annotated, Any, Self, cast

from fastapi import APIRouter, Request, Response
from pydantic import Field

from hotplug.types.base import StrictModel, utc_now
from hotplug.types.ids import Position, RunId
from hotplug.types.parsing import read, read_object
from hotplug.types.runs import ACTIVE, Invoke, InvokeOptions, RunInfo, read_invoke
from hotplug_gateway import streams
from hotplug_gateway.callers import Caller
from hotplug_gateway.gateway import Gateway, run_headers
from hotplug_gateway.idempotency import claim, within
from hotplug_gateway.ownership import Users, check_options, owner_for, shown_run
from hotplug_gateway.problems import Unauthenticated
from hotplug_gateway.routes.events import as_sse
from hotplug_gateway.routing import STREAMED, needs
from hotplug_gateway.sign_in import while_signed_in

router = APIRouter(tags=["runs"])

LONG_WAIT = timedelta(minutes=1)


class _Parameters(StrictModel):
    """What an invoke takes beside its body. FastAPI would spend a fifth of the gateway's time on reading these."""

    idempotency_key: Annotated[str | None, Field(alias="idempotency-key", max_length=256)] = None
    """Sending the same key again repeats the answer, not the work."""
    prefer: str = ""
    """With `respond-async`: 202 as soon as the invoke is stored."""
    rewind_before: RunId | None = None
    """A turn's run id. The new run takes the place of that turn and the later ones."""

    @classmethod
    def of(cls, request: Request) -> Self:
        given = {
            "idempotency-key": request.headers.get("idempotency-key"),
            "prefer": ",".join(request.headers.getlist("prefer")),
            "rewind_before": request.query_params.get("rewind_before"),
        }
        return read(cls, given)

    @classmethod
    def for_openapi(cls) -> list[dict[str, Any]]:
        return [
            {
                "name": name,
                "in": "query" if name == "rewind_before" else "header",
                "required": False,
                "description": schema["description"],
                "schema": schema,
            }
            for name, schema in cls.model_json_schema()["properties"].items()
        ]


def _route() -> dict[str, Any]:
    """The arguments for the decorators of both routes."""
    access = needs("invoke", Invoke, users=Users.PUBLIC)
    access["openapi_extra"]["parameters"] = _Parameters.for_openapi()
    return access | {
        "response_model": RunInfo,
        "responses": {
            200: STREAMED,
            202: {"model": RunInfo, "description": "The invoke is stored, or the run has a long wait."},
        },
        "description": (
            "Answers with the run once it ends or pauses, or with its events under `Accept: text/event-stream`."
        ),
    }


@router.post("/agents/{name}/invoke", **_route())
async def invoke_agent(request: Request, name: str) -> Response:
    return await _invoke(request, f"agent:{name}")


@router.post("/graphs/{name}/invoke", **_route())
async def invoke_graph(request: Request, name: str) -> Response:
    return await _invoke(request, f"graph:{name}")


async def _invoke(request: Request, component: str) -> Response:
    gateway = Gateway.of(request)
    caller = Caller.of(request)
    parameters = _Parameters.of(request)
    rewind_before = parameters.rewind_before
    invoke = read_invoke(read_object(await request.body()), gateway.service.settings)
    options = cast(InvokeOptions, invoke.model_dump(exclude_unset=True, exclude={"input"}))
    check_options(caller, options)
    owner = owner_for(caller, invoke.tenant, invoke.user)
    key = parameters.idempotency_key
    claimed = await claim(gateway.client.nats, key, invoke, component, invoke.thread_id, *within(owner))
    options["run_id"] = invoke.run_id or claimed
    if "respond-async" in parameters.prefer.lower():
        info = await gateway.submit(caller, component, invoke.input, rewind_before=rewind_before, **options)
        headers = run_headers(info.run_id) | {"preference-applied": "respond-async"}
        return Response(info.encode(), 202, headers, "application/json")
    after = request.headers.get("last-event-id") if options["run_id"] else None
    Position.of(after)
    is_streamed = streams.MEDIA_TYPE in request.headers.get("accept", "")
    run = await gateway.invoke(
        caller, component, invoke.input, endings_only=not is_streamed, rewind_before=rewind_before, **options
    )
    if is_streamed:
        return streams.EventStream(gateway, as_sse(run.events, after), run_headers(run.run_id))
    try:
        async with while_signed_in(caller):
            info = await streams.while_connected(request, run.wait(or_until=_waits_long))
    except Unauthenticated:  # After a 401, a client would sign in again and start the run a second time.
        info = await gateway.present_state(caller, run, component, {**options, **owner})
    status = 202 if info.status in ACTIVE else 200
    return Response(shown_run(caller, info).encode(), status, run_headers(run.run_id), "application/json")


def _waits_long(run: RunInfo) -> bool:
    """Whether the run is to wait for a time or a signal for longer than a request should stay open."""
    if run.waiting is None or run.waiting.reason not in ("start", "sleep", "signal"):
        return False
    return run.waiting.until is None or run.waiting.until - utc_now() > LONG_WAIT
