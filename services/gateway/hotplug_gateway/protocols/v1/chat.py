"""Chat Completions."""

from collections.abc import Mapping
from functools import partial
from time import time
from typing import Annotated, ClassVar, Literal

from fastapi import APIRouter, Request, Response
from pydantic import Field

from hotplug.types.base import Json, Record, as_text
from hotplug.types.messages import ToolCall, Usage, input_messages
from hotplug.types.parsing import read
from hotplug_gateway.ownership import Users
from hotplug_gateway.problems import info_of
from hotplug_gateway.protocols.v1.ids import ReplyId
from hotplug_gateway.protocols.v1.prompts import Body, Format, Function, Prompt
from hotplug_gateway.protocols.v1.replies import PendingReply, Reply
from hotplug_gateway.protocols.v1.serving import serve, stream_error
from hotplug_gateway.routing import STREAMED, IdempotencyKey, body_of, needs
from hotplug_gateway.streams import EventBuffer

router = APIRouter(tags=["OpenAI"], prefix="/v1")


class StreamOptions(Record):
    include_usage: bool | None = None


class ChatTool(Record):
    type: Literal["function"]
    function: Function


class ChatFormat(Record):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: dict[str, Json] = {}


class ChatCompletion(Body):
    """A request. A field that is not listed here is refused if it could change the answer."""

    HARMLESS: ClassVar[frozenset[str]] = Body.HARMLESS | {"store", "prediction"}
    DEFAULTS: ClassVar[Mapping[str, Json]] = {
        **Body.DEFAULTS,
        "n": 1,
        "logprobs": False,
        "logit_bias": {},
        "stop": [],
        "modalities": ["text"],
        "verbosity": "medium",
    }

    messages: Annotated[list[dict[str, Json]], Field(min_length=1)]
    stream_options: StreamOptions = StreamOptions()
    tools: list[ChatTool] = []
    response_format: ChatFormat | None = None
    max_completion_tokens: int | None = None
    max_tokens: int | None = None

    def prompt(self) -> Prompt:
        format = None
        if self.response_format:
            format = read(Format, self.response_format.json_schema | {"type": self.response_format.type})
        max_tokens = self.max_tokens if self.max_completion_tokens is None else self.max_completion_tokens
        config = self.run_config([tool.function for tool in self.tools], format, max_tokens)
        return Prompt(f"agent:{self.model}", input_messages({"messages": self.messages}), config)


@router.post("/chat/completions", responses={200: STREAMED}, **needs("invoke", ChatCompletion, users=Users.PUBLIC))
async def complete_chat(request: Request, idempotency_key: IdempotencyKey = None) -> Response:
    """Runs an agent on the messages, on no thread."""
    body = await body_of(request, ChatCompletion)
    return await serve(request, body, body.prompt(), idempotency_key, partial(CompletionWriter, body))


class CompletionWriter:
    """Writes a reply as a completion, or as chunks."""

    def __init__(self, body: ChatCompletion, id: ReplyId) -> None:
        self._head = {"id": id.run_id, "created": int(time()), "model": body.model}
        self._includes_usage = body.stream_options.include_usage

    def whole(self, reply: Reply) -> Json:
        message: dict[str, Json] = {"role": "assistant", "content": reply.text}
        if reply.calls:
            message |= {"content": None, "tool_calls": [_call(call) for call in reply.calls]}
        choices = [{"index": 0, "message": message, "finish_reason": _finish_reason(reply)}]
        return self._head | {"object": "chat.completion", "choices": choices, "usage": _usage(reply.usage)}

    async def stream(self, pending: PendingReply, buffer: EventBuffer) -> None:
        head = self._head | {"object": "chat.completion.chunk"}

        def put(delta: dict[str, Json], finish: str | None = None) -> None:
            buffer.put_data(head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})

        put({"role": "assistant", "content": ""})
        try:
            reply = await pending.stream(buffer, lambda text: put({"content": text}))
        except Exception as error:
            buffer.put_data(stream_error(info_of(error)))
            return
        for index, call in enumerate(reply.calls):
            put({"tool_calls": [{"index": index, **_call(call)}]})
        put({}, _finish_reason(reply))
        if self._includes_usage:
            buffer.put_data(head | {"choices": [], "usage": _usage(reply.usage)})


def _call(call: ToolCall) -> dict[str, Json]:
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": as_text(call.arguments)}}


def _finish_reason(reply: Reply) -> str:
    if reply.calls:
        return "tool_calls"
    return "length" if reply.is_cut_short else "stop"


def _usage(usage: Usage) -> dict[str, Json]:
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.input_tokens + usage.output_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
    }
