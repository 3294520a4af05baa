"""Chat Completions, where the model is an agent."""

from contextlib import aclosing
from time import time
from typing import Annotated, Literal

from fastapi import APIRouter, Request, Response
from pydantic import Field

from hotplug.events.run import Run
from hotplug.types.base import Json, Record, as_text, encode
from hotplug.types.errors import Cancelled, ErrorInfo, HotplugError
from hotplug.types.messages import Usage
from hotplug_gateway.gateway import run_headers
from hotplug_gateway.idempotency import claim, within
from hotplug_gateway.ownership import Conversation, Users
from hotplug_gateway.problems import final_problem, info_of
from hotplug_gateway.protocols.answers import is_own, output_of, speaks_live
from hotplug_gateway.protocols.hang_ups import HangUps
from hotplug_gateway.protocols.transcript import Transcript
from hotplug_gateway.routing import STREAMED, IdempotencyKey, TheCaller, TheGateway, body_of, needs
from hotplug_gateway.streams import EventBuffer, EventStream, while_connected

router = APIRouter(tags=["OpenAI"], prefix="/v1")


class StreamOptions(Record):
    include_usage: bool | None = None


class ChatCompletion(Record):
    """The agent has its own model settings and tools, so the other fields of the API are passed over."""

    model: str
    """An agent's name."""
    messages: Annotated[list[dict[str, Json]], Field(min_length=1)]
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    n: Literal[1] | None = None
    metadata: dict[str, Json] | None = None
    user: str | None = None
    """Tools find it in `ctx.context`."""


class Model(Record):
    id: str
    object: Literal["model"] = "model"
    created: int = 0
    owned_by: str = "hotplug"


class Models(Record):
    object: Literal["list"] = "list"
    data: list[Model]


@router.get("/models", **needs("read", users=Users.PUBLIC))
async def list_models(gateway: TheGateway, caller: TheCaller) -> Models:
    """The agents."""
    return Models(data=[Model(id=agent.name) for agent in await gateway.components(caller, "agent")])


@router.get("/models/{name}", **needs("read", users=Users.PUBLIC))
async def get_model(gateway: TheGateway, caller: TheCaller, name: str) -> Model:
    agent = f"agent:{name}"
    described = await gateway.describe(caller, agent) or await gateway.client.component(agent)
    return Model(id=described.name)


@router.post("/chat/completions", responses={200: STREAMED}, **needs("invoke", ChatCompletion, users=Users.PUBLIC))
async def complete_chat(
    gateway: TheGateway, caller: TheCaller, request: Request, idempotency_key: IdempotencyKey = None
) -> Response:
    """Runs an agent on the messages, on no thread."""
    body = await body_of(request, ChatCompletion)
    agent, conversation = f"agent:{body.model}", Conversation(body.messages)
    hang_ups = HangUps(gateway, request, body, idempotency_key)
    if abandoned := await hang_ups.abandoned_run():
        return _refused_retry(abandoned)
    live = await speaks_live(gateway, caller, agent)
    run = await gateway.invoke(
        caller,
        agent,
        conversation,
        run_id=await claim(gateway.client.nats, idempotency_key, body, agent, None, *within(caller.account.owner)),
        metadata=body.metadata or {},
        config={"fail_fast": True},
        context=body.model_dump(include={"user"}, exclude_none=True),
    )
    head = {"id": run.run_id, "created": int(time()), "model": body.model}
    headers = run_headers(run.run_id)

    async def stream(outlet: EventBuffer) -> None:
        with hang_ups.watching(run):
            await _stream(run, head, body.stream_options or StreamOptions(), live, outlet)

    if body.stream:
        return EventStream(gateway, stream, headers, error_message=_error_chunk)
    try:
        with hang_ups.watching(run):
            info = await while_connected(request, run.wait())
        message = {"role": "assistant", "content": as_text(output_of(info))}
    except HotplugError as error:  # A client that tried again would run the agent's tools again.
        return final_problem(error, headers)
    choices = [{"index": 0, "message": message, "finish_reason": "stop"}]
    completion = head | {"object": "chat.completion", "choices": choices, "usage": _usage(info.usage)}
    return Response(encode(completion), 200, headers, "application/json")


def _refused_retry(run_id: str) -> Response:
    error = Cancelled(
        f"Your client gave up waiting for run {run_id}, which was then cancelled. Its retry would run finished tools "
        "again, so it is refused. Raise the client's timeout, or send an Idempotency-Key so that a retry joins the run."
    )
    return final_problem(error, run_headers(run_id))


async def _stream(run: Run, head: dict[str, Json], options: StreamOptions, live: bool, outlet: EventBuffer) -> None:
    head = head | {"object": "chat.completion.chunk"}

    def put(delta: dict[str, str], finish: str | None = None) -> None:
        outlet.put_data(head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})

    transcript = Transcript(run.run_id, lambda text: put({"content": text}))
    put({"role": "assistant", "content": ""})
    try:
        if live:
            async with aclosing(outlet.paced(run.events)) as events:
                async for event in events:
                    if is_own(event):
                        transcript.add(event)
        info = await run.wait()
        transcript.end(as_text(output_of(info)))
    except Exception as error:
        outlet.put_data(_error_chunk(info_of(error)))
    else:
        put({}, "stop")
        if options.include_usage:
            outlet.put_data(head | {"choices": [], "usage": _usage(info.usage)})
    outlet.put(b"data: [DONE]\n\n")


def _error_chunk(error: ErrorInfo) -> Json:
    """Without this type, the Vercel AI SDK takes the error for a 500 and runs the agent again."""
    return {"error": error.brief() | {"type": "invalid_request_error"}}


def _usage(usage: Usage) -> dict[str, Json]:
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.input_tokens + usage.output_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
    }
