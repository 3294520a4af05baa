"""A refusal in the form that the protocol of its route expects. Other routes answer with problem JSON as it is."""

import re

from hotplug.types.base import Json, encode

MEDIA_TYPE = "application/problem+json"

_CHAT_PATH = re.compile(r"/(?:agents|graphs)/[^/]+/(ag-ui|chat)(?:/|$)")
_JSON_RPC_INVALID_REQUEST = -32600
_JSON_RPC_INTERNAL_ERROR = -32603


def body_for(path: str, problem: dict[str, Json]) -> tuple[bytes, str]:
    """The body and its media type. Who may call is a matter of HTTP, so 401 and 403 are the same on every route."""
    status = problem["status"]
    code = problem["code"]
    message = problem["detail"]
    if status in (401, 403):
        return encode(problem), MEDIA_TYPE
    if path == "/mcp":
        number = _JSON_RPC_INTERNAL_ERROR if status == 429 or status >= 500 else _JSON_RPC_INVALID_REQUEST
        error = {"code": number, "message": message, "data": {"code": code}}
        return encode({"jsonrpc": "2.0", "id": None, "error": error}), "application/json"
    found = _CHAT_PATH.match(path)
    if found and found[1] == "chat":  # `useChat` makes the body its error's message.
        return f"{code}: {message}".encode(errors="replace"), "text/plain"
    if found:  # It is a RUN_ERROR event too.
        problem = problem | {"type": "RUN_ERROR", "message": message}
    return encode(problem), MEDIA_TYPE


def refused_as(media_type: str) -> dict[int | str, dict[str, Json]]:
    """In OpenAPI, the errors of a route whose protocol has a form of its own."""
    return {"default": {"description": "A refusal or a failure.", "content": {media_type: {}, MEDIA_TYPE: {}}}}
