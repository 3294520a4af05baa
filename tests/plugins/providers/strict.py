"""What each real API refuses. A check raises `AssertionError`, which the server turns into a 400."""

import hashlib
import json
import re
from collections.abc import Iterator

NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")


def signature(body, before, thought):
    """Bound to the model, the prompt, the tools and every earlier message, but not to cache marks."""
    bound = json.dumps([body["model"], body.get("system"), body.get("tools"), before, thought])
    plain = json.loads(bound, object_hook=lambda item: {k: v for k, v in item.items() if k != "cache_control"})
    return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()


def drained(value):
    """pydantic checks an `Iterable` only as it is read."""
    if isinstance(value, dict):
        return {key: drained(item) for key, item in value.items()}
    return [drained(item) for item in value] if isinstance(value, list | Iterator) else value


def check_schema(schema):
    assert schema.get("type") == "object", "the root is no object"
    assert "properties" in schema, "the root has no properties"
    assert not schema.keys() & {"anyOf", "oneOf", "allOf", "not", "enum"}, "a choice at the root"
    nodes = [schema]
    for node in nodes:
        if isinstance(node, dict):
            assert node.get("type") != "array" or isinstance(node.get("items"), dict), "an array without items"
            nodes += node.values()
        elif isinstance(node, list):
            nodes += node


def check_openai(body):
    for tool in body.get("tools", ()):
        check_schema(tool["function"]["parameters"])
    assert body.get("tools") != [], "tools must not be empty"
    assert all(NAME.fullmatch(tool["function"]["name"]) for tool in body.get("tools", ())), "bad tool name"
    unanswered, seen = [], set()
    for message in body["messages"]:
        if message["role"] == "tool":
            assert message["tool_call_id"] in unanswered, "a result with no call"
            unanswered.remove(message["tool_call_id"])
            continue
        assert not unanswered, "an unanswered call"
        assert message["content"] or message.get("tool_calls") or message["role"] == "user", "an empty message"
        if message.get("reasoning_content") or "extra_content" in message:
            expected = signature({"model": body["model"]}, [], message.get("reasoning_content"))
            assert message.get("extra_content") == {"signature": expected}, "a changed signature"
        for call in message.get("tool_calls", ()):
            assert NAME.fullmatch(call["function"]["name"]), "bad tool name"
            assert isinstance(json.loads(call["function"]["arguments"]), dict), "arguments are no object"
            assert 0 < len(call["id"]) <= 40, "bad call id"
            assert call["id"] not in seen, "a repeated call id"
            seen.add(call["id"])
            unanswered.append(call["id"])
    assert not unanswered, "an unanswered call"


def check_anthropic(body):
    for tool in body.get("tools", ()):
        check_schema(tool["input_schema"])
    assert all(NAME.fullmatch(tool["name"]) for tool in body.get("tools", ())), "bad tool name"
    assert json.dumps(body).count('"cache_control"') <= 4, "too many cache marks"
    unanswered, seen, role = [], set(), None
    for place, message in enumerate(body["messages"]):
        blocks = message["content"]
        assert blocks, "an empty message"
        assert message["role"] != role, "roles must alternate"
        role = message["role"]
        results = [block.get("tool_use_id") for block in blocks[: len(unanswered)]]
        assert results == unanswered, "an unanswered call"
        assert sum(block["type"] == "tool_result" for block in blocks) == len(results), "a result with no call"
        unanswered = [block["id"] for block in blocks if block["type"] == "tool_use"]
        for block in blocks:
            _check_block(block, seen, lambda thought, place=place: signature(body, body["messages"][:place], thought))
    assert not unanswered, "an unanswered call"


def _check_block(block, seen, sign):
    if block["type"] == "text":
        assert block["text"].strip(), "a blank text block"
    if block["type"] == "thinking":
        assert block["signature"] == sign(block["thinking"]), "a changed signature"
    if block["type"] == "tool_use":
        assert NAME.fullmatch(block["name"]), "bad tool name"
        assert NAME.fullmatch(block["id"]), "bad call id"
        assert isinstance(block["input"], dict), "input is no object"
        assert block["id"] not in seen, "a repeated call id"
        seen.add(block["id"])
