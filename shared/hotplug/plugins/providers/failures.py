"""What a model server's refusal means: try again, shorten the request, or give up."""

import re
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from math import isfinite

from hotplug.extensions.secrets import MASKER
from hotplug.types.base import Json, as_text, utc_now
from hotplug.types.errors import ContextOverflow, ProviderError, ProviderUnavailable

_OVERFLOW = re.compile(
    r"context[ _](length|window|limit|size)|(prompt|input) is too long|maximum (prompt length|number of tokens)"
    r"|request_too_large|reduce the length",
    re.IGNORECASE,
)
_OUT_OF_CREDIT = re.compile("insufficient_quota|enforced_spend_limit_reached")
_STATUS_OF_TYPE = {
    "invalid_request_error": 400,
    "content_filter": 400,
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
    """`status` is None for an error inside a stream. `headers` are looked up in lower case."""
    headers, whole = headers or {}, as_text(body)
    error = body.get("error") or body if isinstance(body, dict) else body
    fields = error if isinstance(error, dict) else {}
    said = MASKER.mask(as_text(fields.get("message") or error))[:1000].strip().removesuffix(".")
    message = f"The provider answered {status or 'with an error'}{': ' if said else ''}{said}."
    status = status or _status_in(fields)
    if status == 413 or (status != 429 and _OVERFLOW.search(whole)):
        return ContextOverflow(message)
    passing = (status in (408, 409, 429) or status >= 500) and not _OUT_OF_CREDIT.search(whole)
    if not {"true": True, "false": False}.get(headers.get("x-should-retry", ""), passing):
        remedy = (
            _NO_MODEL if status == 404 and re.search(r"\bmodel\b", said, re.IGNORECASE) else _REMEDIES.get(status, "")
        )
        return ProviderError(f"{message} {remedy}".strip())
    unavailable = ProviderUnavailable(message)
    unavailable.retry_after = retry_after(headers)
    return unavailable


def _status_in(error: Mapping[str, Json]) -> int:
    code = str(error.get("code"))
    if re.fullmatch("[45][0-9][0-9]", code):
        return int(code)
    return _STATUS_OF_TYPE.get(str(error.get("type"))) or _STATUS_OF_TYPE.get(code, 500)


def retry_after(headers: Mapping[str, str]) -> float | None:
    """In seconds. `Retry-After` holds a number of them, or a date."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if isfinite(seconds := float(headers[name]) * unit):
                return max(0, seconds)
    with suppress(KeyError, ValueError, TypeError):
        return max(0, (parsedate_to_datetime(headers["retry-after"]) - utc_now()).total_seconds())
    return None
