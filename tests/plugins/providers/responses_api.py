"""The mock of OpenAI's Responses API. Requests and events are both held to the `openai` package's own types."""

import json
from functools import cache

from pydantic import TypeAdapter

from tests.plugins.providers.strict import NAME, check_schema, drained, signature

USAGE = {
    "input_tokens": 100,
    "input_tokens_details": {"cached_tokens": 60, "cache_write_tokens": 10},
    "output_tokens": 10,
    "output_tokens_details": {"reasoning_tokens": 4},
    "total_tokens": 110,
}


@cache
def _sdk_types():
    """Imported late, as that takes seconds."""
    from openai.types.responses import ResponseStreamEvent
    from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

    return TypeAdapter(ResponseCreateParamsStreaming), TypeAdapter(ResponseStreamEvent)


def check_responses(body):
    # Validation drops the fields that the types lack, so a body with one no longer equals itself.
    assert drained(_sdk_types()[0].validate_python(body)) == body, "an unknown field"
    for tool in body.get("tools", ()):
        assert NAME.fullmatch(tool["name"]), "bad tool name"
        check_schema(tool["parameters"])
    unanswered, seen = [], set()
    for place, item in enumerate(body["input"]):
        kind = item.get("type", "message")
        if kind == "function_call":
            assert NAME.fullmatch(item["name"]), "bad tool name"
            assert 0 < len(item["call_id"]) <= 64, "bad call id"
            assert item["call_id"] not in seen, "a repeated call id"
            assert isinstance(json.loads(item["arguments"]), dict), "arguments are no object"
            seen.add(item["call_id"])
            unanswered.append(item["call_id"])
        elif kind == "function_call_output":
            assert item["call_id"] in unanswered, "a result with no call"
            unanswered.remove(item["call_id"])
        elif kind == "reasoning":
            assert item.get("encrypted_content") == _sealed(body, item["summary"]), "a changed signature"
            assert body["input"][place + 1].get("role") != "user", "reasoning without its following item"
    assert not unanswered, "an unanswered call"


def _sealed(body, summary):
    return signature({"model": body["model"]}, [], summary)


def stream(*events, status="completed", **fields):
    """The events of a whole response, numbered and checked. With no `status` it never ends."""
    response = {"id": "resp_1", "object": "response", "created_at": 1, "model": "m", "output": []}
    response |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    events = [{"type": "response.created", "response": response | {"status": "in_progress"}}, *events]
    if status:
        output = [event["item"] for event in events if event["type"] == "response.output_item.done"]
        ended = response | {"status": status, "output": output, "usage": USAGE} | fields
        events.append({"type": f"response.{status}", "response": ended})
    for number, event in enumerate(events):
        event["sequence_number"] = number
        _sdk_types()[1].validate_python(event)
    return events


def item_events(index, started, finished, *deltas):
    place = {"output_index": index}
    yield {"type": "response.output_item.added", "item": started} | place
    for delta in deltas:
        yield delta | place | {"item_id": started["id"]}
    yield {"type": "response.output_item.done", "item": started | finished} | place


def message_events(index, text, kind="output_text", **fields):
    started = {"type": "message", "id": f"msg_{index}", "role": "assistant", "status": "in_progress", "content": []}
    part = {"type": kind, "refusal": text} if kind == "refusal" else {"type": kind, "text": text, "annotations": []}
    delta = {"type": f"response.{kind}.delta", "delta": text, "content_index": 0, "logprobs": []}
    return item_events(index, started | fields, {"status": "completed", "content": [part]}, delta)


def responses_events(body, say):
    summary = [{"type": "summary_text", "text": "Hmm."}] if body.get("reasoning", {}).get("summary") else []
    deltas = [{"type": "response.reasoning_summary_text.delta", "delta": "Hmm.", "summary_index": 0} for _ in summary]
    started = {"type": "reasoning", "id": "rs_0", "summary": [], "encrypted_content": "partial"}
    events = [*item_events(0, started, {"summary": summary, "encrypted_content": _sealed(body, summary)}, *deltas)]
    if say.text:
        events += message_events(1, say.text, phase="commentary" if say.calls else "final_answer")
    for index, (name, arguments, id) in enumerate(say.calls, start=2):
        written = arguments if isinstance(arguments, str) else json.dumps(arguments)
        started = {"type": "function_call", "id": f"fc_{index}", "call_id": id, "name": name, "arguments": ""}
        delta = {"type": "response.function_call_arguments.delta", "delta": written}
        events += item_events(index, started, {"arguments": written}, delta)
    if say.cut_by_limit:
        return stream(*events, status="incomplete", incomplete_details={"reason": "max_output_tokens"})
    return stream(*events, status=None if say.stall else "completed")
