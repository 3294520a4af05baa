"""The Responses API, in the form that both OpenAI's clients and the Open Responses specification read."""

from functools import partial
from itertools import count
from time import time

from fastapi import APIRouter, Request, Response

from hotplug.types.base import Json, as_text, encode_quickly
from hotplug.types.errors import ErrorInfo
from hotplug.types.messages import ToolCall, Usage
from hotplug_gateway.ownership import Users
from hotplug_gateway.problems import info_of
from hotplug_gateway.protocols.v1.ids import ReplyId
from hotplug_gateway.protocols.v1.replies import PendingReply, Reply
from hotplug_gateway.protocols.v1.response_input import CreateResponse
from hotplug_gateway.protocols.v1.serving import serve, stream_error
from hotplug_gateway.routing import STREAMED, IdempotencyKey, TheCaller, TheGateway, body_of, needs
from hotplug_gateway.streams import EventBuffer

router = APIRouter(tags=["OpenAI"], prefix="/v1")


@router.post("/responses", responses={200: STREAMED}, **needs("invoke", CreateResponse, users=Users.PUBLIC))
async def create_response(
    gateway: TheGateway, caller: TheCaller, request: Request, idempotency_key: IdempotencyKey = None
) -> Response:
    """Runs an agent on the input. A chain of stored responses is a thread."""
    body = await body_of(request, CreateResponse)
    prompt = await body.prompt(gateway.client, caller)
    return await serve(request, body, prompt, idempotency_key, partial(ResponseWriter, body))


class ResponseWriter:
    """Writes a reply as a response, or as the events that build one."""

    def __init__(self, body: CreateResponse, id: ReplyId) -> None:
        self._message_id = id.with_prefix("msg")
        self._in_progress: dict[str, Json] = _settings(body) | {
            "id": id.with_prefix("resp"),
            "object": "response",
            "created_at": int(time()),
            "completed_at": None,
            "status": "in_progress",
            "incomplete_details": None,
            "error": None,
            "output": [],
            "usage": None,
        }

    def whole(self, reply: Reply) -> Json:
        return self._finished(reply, reply.text)

    def _finished(self, reply: Reply, text: str) -> dict[str, Json]:
        status = "incomplete" if reply.is_cut_short else "completed"
        output = [_call(call) for call in reply.calls]
        if text or not reply.calls:
            output.insert(0, _message(self._message_id, status, [_text_part(text)]))
        response = self._in_progress | {"status": status, "output": output, "usage": _usage(reply.usage)}
        if reply.is_cut_short:
            return response | {"incomplete_details": {"reason": "max_output_tokens"}}
        return response | {"completed_at": int(time())}

    async def stream(self, pending: PendingReply, buffer: EventBuffer) -> None:
        events = ResponseEvents(buffer, self._message_id)
        events.put("response.created", response=self._in_progress)
        events.put("response.in_progress", response=self._in_progress)
        try:
            reply = await pending.stream(buffer, events.add_text)
        except Exception as error:
            events.fail(self._in_progress, info_of(error))
        else:
            events.finish(self._finished(reply, events.text))


class ResponseEvents:
    """The numbered events of one stream. All the text is one message, which comes first, and the calls follow it."""

    def __init__(self, buffer: EventBuffer, message_id: str) -> None:
        self._outlet = buffer
        self._message_id = message_id
        self._text_place: dict[str, Json] = {"item_id": message_id, "output_index": 0, "content_index": 0}
        self._numbers = count()
        self._pieces: list[str] = []

    @property
    def text(self) -> str:
        return "".join(self._pieces)

    def put(self, type: str, **fields: Json) -> None:
        data = encode_quickly({"type": type, "sequence_number": next(self._numbers), **fields})
        self._outlet.put(b"event: %s\ndata: %s\n\n" % (type.encode(), data))

    def add_text(self, text: str) -> None:
        if not self._pieces:
            self._open_message()
        self._pieces.append(text)
        self.put("response.output_text.delta", **self._text_place, delta=text, logprobs=())

    def finish(self, response: dict[str, Json]) -> None:
        for index, item in enumerate(response["output"]):
            if item["type"] == "message":
                self._close_text()
            else:
                self._write_call(index, item)
            self.put("response.output_item.done", output_index=index, item=item)
        self.put(f"response.{response['status']}", response=response)

    def fail(self, response: dict[str, Json], error: ErrorInfo) -> None:
        """OpenAI's types have the code and the message at the top of the event, and Open Responses' under `error`."""
        self.put("error", **stream_error(error), **error.brief(), param=None)
        self.put("response.failed", response=response | {"status": "failed", "error": error.brief()})

    def _open_message(self) -> None:
        self.put("response.output_item.added", output_index=0, item=_message(self._message_id, "in_progress", []))
        self.put("response.content_part.added", **self._text_place, part=_text_part(""))

    def _close_text(self) -> None:
        if not self._pieces:
            self._open_message()
        text = self.text
        self.put("response.output_text.done", **self._text_place, text=text, logprobs=())
        self.put("response.content_part.done", **self._text_place, part=_text_part(text))

    def _write_call(self, index: int, item: dict[str, Json]) -> None:
        place = {"item_id": item["id"], "output_index": index}
        begun = item | {"status": "in_progress", "arguments": ""}
        self.put("response.output_item.added", output_index=index, item=begun)
        self.put("response.function_call_arguments.delta", **place, delta=item["arguments"])
        self.put("response.function_call_arguments.done", **place, name=item["name"], arguments=item["arguments"])


def _settings(body: CreateResponse) -> dict[str, Json]:
    """A response repeats its request's settings. The specification wants a value for each, so defaults fill in."""
    format: dict[str, Json] = {"type": body.text.format.type if body.text.format else "text"}
    if body.text.format and format["type"] == "json_schema":
        asked = body.text.format
        format |= {
            "name": asked.name or "output",
            "description": asked.description,
            "schema": asked.json_schema,
            "strict": bool(asked.strict),
        }
    return {
        "model": body.model,
        "instructions": body.instructions,
        "previous_response_id": body.previous_response_id,
        "store": body.store,
        "metadata": body.metadata or {},
        "tools": [tool.model_dump() for tool in body.tools],
        "tool_choice": body.tool_choice,
        "parallel_tool_calls": body.parallel_tool_calls,
        "text": {"format": format},
        "temperature": 1 if body.temperature is None else body.temperature,
        "top_p": 1 if body.top_p is None else body.top_p,
        "max_output_tokens": body.max_output_tokens,
        "max_tool_calls": None,
        "presence_penalty": 0,
        "frequency_penalty": 0,
        "top_logprobs": 0,
        "reasoning": None,
        "truncation": "auto",
        "background": False,
        "service_tier": "default",
        "safety_identifier": None,
        "prompt_cache_key": None,
    }


def _message(id: str, status: str, content: list[Json]) -> dict[str, Json]:
    return {"type": "message", "id": id, "role": "assistant", "status": status, "content": content}


def _text_part(text: str) -> dict[str, Json]:
    return {"type": "output_text", "text": text, "annotations": [], "logprobs": []}


def _call(call: ToolCall) -> dict[str, Json]:
    return {
        "type": "function_call",
        "id": f"fc_{call.id}",
        "call_id": call.id,
        "name": call.name,
        "arguments": as_text(call.arguments),
        "status": "completed",
    }


def _usage(usage: Usage) -> dict[str, Json]:
    return {
        "input_tokens": usage.input_tokens,
        "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": usage.cache_write_tokens},
        "output_tokens": usage.output_tokens,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": usage.input_tokens + usage.output_tokens,
    }
