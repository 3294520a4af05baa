"""A model server on loopback that speaks all three APIs, follows a script, and is as strict as the real ones."""

import asyncio
import json
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field

from aiohttp import web

from tests.plugins.providers.responses_api import check_responses, responses_events
from tests.plugins.providers.strict import check_anthropic, check_openai, signature

KEY = "sk-loopback-key"
SUMMARY = "They talked."
CHECKS = {"messages": check_anthropic, "chat/completions": check_openai, "responses": check_responses}


@dataclass
class Say:
    """An answer. A call is a name, its arguments as JSON or as raw text, and an id."""

    text: str = ""
    calls: tuple = ()
    cut_by_limit: bool = False
    stall: bool = False
    """Sends the text, and then nothing until the client leaves."""


@dataclass
class Refuse:
    status: int
    error: dict = field(default_factory=lambda: {"message": "No."})
    headers: dict = field(default_factory=dict)


@dataclass
class Send:
    """A 200 with these bytes."""

    data: bytes
    content_type: str = "text/event-stream"
    drop: bool = False
    """Breaks the connection where the body would end."""
    then: Iterable[bytes] = ()
    """Further pieces, sent one by one with a short pause."""


def sse(*payloads):
    return b"".join(f"data: {each if isinstance(each, str) else json.dumps(each)}\n\n".encode() for each in payloads)


def named_events(events):
    return Send(b"".join(f"event: {event['type']}\n".encode() + sse(event) for event in events))


def chunk(finish=None, **delta):
    choices = [{"index": 0, "delta": delta, "finish_reason": finish}]
    return {"id": "c", "object": "chat.completion.chunk", "created": 0, "model": "m", "choices": choices}


def _written(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def openai_events(body, say):
    signed = {"signature": signature({"model": body["model"]}, [], "Hmm.")}
    yield chunk(reasoning_content="Hmm.", extra_content=signed)
    yield chunk(content=say.text)
    for index, (name, arguments, id) in enumerate(say.calls):
        yield chunk(tool_calls=[{"index": index, "id": id, "function": {"name": name, "arguments": ""}}])
        yield chunk(tool_calls=[{"index": index, "function": {"arguments": _written(arguments)}}])
    if not say.stall:
        yield chunk("length" if say.cut_by_limit else "tool_calls" if say.calls else "stop")
        usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
        details = {"cached_tokens": 60, "cache_write_tokens": 10}
        yield chunk() | {"choices": [], "usage": usage | {"prompt_tokens_details": details}}


def anthropic_events(body, say):
    usage = {"input_tokens": 30, "cache_creation_input_tokens": 10, "cache_read_input_tokens": 60, "output_tokens": 1}
    message = {"id": "m", "type": "message", "role": "assistant", "model": "m", "content": [], "usage": usage}
    yield {"type": "message_start", "message": message}
    signed = {"type": "signature_delta", "signature": signature(body, body["messages"], "Hmm.")}
    blocks = [
        ({"type": "thinking", "thinking": "", "signature": ""}, {"type": "thinking_delta", "thinking": "Hmm."}, signed),
        ({"type": "text", "text": ""}, {"type": "text_delta", "text": say.text}),
    ]
    for name, arguments, id in say.calls:
        delta = {"type": "input_json_delta", "partial_json": _written(arguments)}
        blocks.append(({"type": "tool_use", "id": id, "name": name, "input": {}}, delta))
    for index, (block, *deltas) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    if not say.stall:
        reason = "max_tokens" if say.cut_by_limit else "tool_use" if say.calls else "end_turn"
        yield {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": 10}}
        yield {"type": "message_stop"}


class ModelServer:
    def __init__(self):
        self.script = deque()
        self.requests = []
        self.rejections = []
        """Why it found requests malformed."""
        self.context = None
        """The longest request, in bytes."""
        self.stalled = asyncio.Event()
        self.models_status = 200
        self.models = []
        self.aliases = []
        """Names that it answers to, but does not list."""

    def will(self, *answers):
        self.script += [Say(answer) if isinstance(answer, str) else answer for answer in answers]

    def entry(self, api, **fields):
        return {"type": api, "model": "m", "base_url": self.url, "api_key": KEY} | fields

    async def __aenter__(self):
        app = web.Application(client_max_size=2**26)
        app.router.add_get("/v1/models", self._models)
        app.router.add_get("/v1/models/{name:.*}", self._model)
        app.router.add_post("/v1/{path:.*}", self._answer)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"
        return self

    async def __aexit__(self, *exc_info):
        await self._runner.cleanup()

    async def _models(self, request):
        status = self.models_status if _has_key(request) else 401
        return web.json_response({"data": self.models}, status=status)

    async def _model(self, request):
        return web.json_response({}, status=200 if request.match_info["name"] in self.aliases else 404)

    async def _answer(self, request):
        body, api = await request.json(), request.match_info["path"]
        if not body:
            return web.json_response({"error": "model is required"}, status=400 if _has_key(request) else 401)
        if body.keys() == {"model"}:
            if body["model"] in self.aliases:
                return web.json_response({"error": "messages is required"}, status=400)
            return web.json_response({"error": f"The model `{body['model']}` does not exist."}, status=404)
        self.requests.append(body)
        answer = self._next(api, body) if _has_key(request) else Refuse(401)
        if isinstance(answer, Refuse):
            return web.json_response({"error": answer.error}, status=answer.status, headers=answer.headers)
        stall = isinstance(answer, Say) and answer.stall
        if isinstance(answer, Say) and api == "messages":
            answer = named_events(anthropic_events(body, answer))
        elif isinstance(answer, Say) and api == "responses":
            answer = named_events(responses_events(body, answer))
        elif isinstance(answer, Say):
            answer = Send(sse(*openai_events(body, answer), *([] if stall else ["[DONE]"])))
        response = web.StreamResponse(headers={"content-type": answer.content_type})
        await response.prepare(request)
        await response.write(answer.data)
        for piece in answer.then:
            await asyncio.sleep(0.01)
            await response.write(piece)
        if answer.drop:
            request.transport.close()
        if stall:
            self.stalled.set()
            await asyncio.Future()
        return response

    def _next(self, api, body):
        try:
            CHECKS.get(api, bool)(body)
        except (AssertionError, ValueError) as error:
            self.rejections.append(str(error))
            return Refuse(400, {"type": "invalid_request_error", "message": str(error)})
        if self.context and len(json.dumps(body)) > self.context:
            return Refuse(400, {"type": "invalid_request_error", "message": "prompt is too long"})
        return Say(SUMMARY) if is_summary(body) else self.script.popleft()


def is_summary(body):
    return "<transcript>" in json.dumps((body.get("messages") or body.get("input") or [""])[-1])


def _has_key(request):
    return KEY in (request.headers.get("x-api-key"), request.headers.get("authorization", "").removeprefix("Bearer "))
