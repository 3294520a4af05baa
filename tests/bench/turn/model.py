"""The model's server. It checks that each request holds the whole thread, and writes each token on its own."""

import json
import sys
from uuid import uuid4

import uvloop
from aiohttp import web

from tests.bench.turn.tools import TOOLS, result_for
from tests.bench.turn.workload import ANSWER, INSTRUCTIONS, MODEL, PARALLEL_CALLS, TOKENS, TURN

BYTES_A_TOKEN = 4


async def complete(request):
    body = await request.json()
    messages = body["messages"]
    questions = [message["content"] for message in messages if message["role"] == "user"]
    number, rounds = map(int, questions[-1].split()[:2])
    results = {message["tool_call_id"]: message["content"] for message in messages if message["role"] == "tool"}
    assert len(body["tools"]) == len(TOOLS)
    assert messages[0]["content"] == INSTRUCTIONS
    assert len(questions) == number
    assert sum(str(message.get("content")).strip() == ANSWER.strip() for message in messages) == number - 1
    assert all(result == result_for(call_id) for call_id, result in results.items())

    calls_made = sum(call_id.startswith(f"call_{number}_") for call_id in results)
    if calls_made < rounds * PARALLEL_CALLS:
        deltas, reason = list(_calls(number, calls_made)), "tool_calls"
    else:  # Earlier turns are not measured, so they are spared the stream.
        deltas, reason = [{"content": text} for text in (TOKENS if number == TURN else [ANSWER])], "stop"

    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    head = {"id": f"chatcmpl-{uuid4().hex}", "object": "chat.completion.chunk", "created": 1, "model": MODEL}
    choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in ({"role": "assistant"}, *deltas)]
    choices.append({"index": 0, "delta": {}, "finish_reason": reason})
    usage = {"prompt_tokens": request.content_length // BYTES_A_TOKEN, "completion_tokens": len(deltas)}
    usage["total_tokens"] = sum(usage.values())
    for chunk in (*({"choices": [choice]} for choice in choices), {"choices": [], "usage": usage}):
        await response.write(f"data: {json.dumps(head | chunk)}\n\n".encode())
    await response.write_eof(b"data: [DONE]\n\n")
    return response


def _calls(number, calls_made):
    """One round. A call's query is its own id, so that its result can be checked."""
    for index in range(PARALLEL_CALLS):
        call_id = f"call_{number}_{uuid4().hex[:16]}"
        function = {"name": TOOLS[calls_made + index].__name__, "arguments": ""}
        yield {"tool_calls": [{"index": index, "id": call_id, "type": "function", "function": function}]}
        for piece in ('{"query": "', call_id, '", "limit": ', "60}"):
            yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}


if __name__ == "__main__":
    app = web.Application(client_max_size=2**24)
    app.add_routes([web.post("/chat/completions", complete)])
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), access_log=None, loop=uvloop.new_event_loop())
