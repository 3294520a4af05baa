"""What a model server's refusal means: try again, shorten the request, or give up."""

import re
from collections.abc import Mapping

from hotplug.extensions.secrets import MASKER
from hotplug.plugins.http import retry_after
from hotplug.types.base import Json, as_text
from hotplug.types.errors import ContextOverflow, ProviderDenied, ProviderError, ProviderUnavailable, Refused


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


# Servers share no codes for these faults, so they are told apart by their wording.
_OVERFLOW = _any_of(
    r"context[ _-]?(length|window|limit|size|overflow)",
    r"\b(prompt|input|request|conversation|messages?)[ _]((is|are|was)[ _])?too[ _](long|large)",
    r"\b(prompt|input|message|request(ed)?|total)[ _](tokens?|length)\b.{0,80}(exceed|too l|(long|larg|great)er than)",
    r"\b(prompt|input|messages|conversation)\b.{0,40}(exceed|longer than).{0,60}(tokens|max(imum)? length)",
    r"exceed.{0,40}(token limit|(input|prompt|sequence|model) (length|tokens))",
    r"max(imum)? (allowed )?((prompt|input|sequence|model) length|number of tokens)|max_model_len|max_seq_len",
    r"tokens?[ _]limit[ _](exceeded|reached)|too many (input |prompt |total )?tokens|tokens in request more than",
    r"reduce the (input |prompt )?length|range of input length|`inputs`.{0,60}must (be <=|have less than)",
)
_THROTTLED = _any_of(r"rate[ _]?limit", r"throttl", r"please wait", r"per (second|minute|hour|day)")
_OUT_OF_CREDIT = _any_of(
    r"insufficient[ _](quota|balance|credits?|funds)",
    r"spend(ing)?[ _](limit|cap)",
    r"credit[ _]balance",
    r"billing_(hard_limit|not_active|error)",
    r"usage_limit_(exceeded|reached)|specified (workspace )?API usage limits",
    r"exceeded_current_quota|budget[ _](has been )?exceeded|credits are depleted",
)
_FILTERED = _any_of(
    r"content[ _](filter|policy|management policy|moderation|exists risk)",
    r"ResponsibleAIPolicyViolation|data_?inspection_?failed|prohibited_content",
    r"\b(prompt|input|content|request) (was|has been) flagged",
    r"(usage|safety) (polic|system)|(inappropriate|unsafe|sensitive) content",
)
_BAD_ATTACHMENT = _any_of(
    r"(failed to|unable to|cannot|could not|error while) (\w+ ){1,3}(image|pdf)\b",
    r"(invalid|unsupported)[ _]image|image: unknown format|image input",
)
_STATUS_OF_TYPE = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
}
_REMEDIES = {
    401: "Check api_key.",
    403: "Check what api_key may do.",
    404: "Check base_url, which for most servers ends in /v1, and model.",
}
_NO_MODEL = "Check model. A local server must download it first, as with `ollama pull`."


def failure(status: int | None, body: Json, headers: Mapping[str, str] | None = None) -> ProviderError:
    """The error that a server's answer stands for.

    `status` is None for an error inside a stream. `headers` are looked up in lower case.
    """
    headers = headers or {}
    error = (body.get("error") or body) if isinstance(body, dict) else body
    fields = error if isinstance(error, dict) else {}
    reason = MASKER.mask(as_text(fields.get("message") or error))
    reason = reason[:1000].strip().removesuffix(".")
    message = f"The provider answered {status or 'with an error'}{': ' if reason else ''}{reason}."
    status = status or _status_in(fields)
    wording = as_text(_without_echo(body))

    if status == 402 or _OUT_OF_CREDIT.search(wording):
        return ProviderDenied(f"{message} Add credit, or raise the account's spend limit.")
    if status == 413:
        return ContextOverflow(message)
    if status != 429 and not _THROTTLED.search(wording):
        if _OVERFLOW.search(wording):
            return ContextOverflow(message)
        if _FILTERED.search(wording):
            return Refused(message)
        if _BAD_ATTACHMENT.search(wording):  # Local servers answer these with a 500, which no retry mends.
            return ProviderError(message)
    if _may_pass(status, headers):
        unavailable = ProviderUnavailable(message)
        unavailable.retry_after = retry_after(headers)
        return unavailable
    if status == 404 and re.search(r"\bmodel\b", reason, re.IGNORECASE):
        return ProviderDenied(f"{message} {_NO_MODEL}")
    if status in _REMEDIES:
        return ProviderDenied(f"{message} {_REMEDIES[status]}")
    return ProviderError(message)


def _without_echo(body: Json) -> Json:
    """Some servers quote the request in their error. A user's words there must not pass for the server's."""
    if isinstance(body, dict):
        return {key: _without_echo(value) for key, value in body.items() if key not in ("input", "flagged_input")}
    if isinstance(body, list):
        return [_without_echo(item) for item in body]
    return body


def _may_pass(status: int, headers: Mapping[str, str]) -> bool:
    advice = headers.get("x-should-retry")
    if advice in ("true", "false"):
        return advice == "true"
    return status in (408, 409, 429) or status >= 500


def _status_in(error: Mapping[str, Json]) -> int:
    code = str(error.get("code"))
    if re.fullmatch("[45][0-9][0-9]", code):
        return int(code)
    return _STATUS_OF_TYPE.get(str(error.get("type"))) or _STATUS_OF_TYPE.get(code, 500)
