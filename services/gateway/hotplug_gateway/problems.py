"""Errors as HTTP answers: RFC 9457 problem JSON that carries the library's codes."""

import logging
from collections.abc import Awaitable, Callable, Mapping
from http import HTTPStatus

from fastapi.exceptions import RequestValidationError, WebSocketRequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.responses import Response

from hotplug.types import errors
from hotplug.types.base import Record
from hotplug.types.errors import ErrorInfo, HotplugError, Problem
from hotplug_gateway.error_forms import body_for

log = logging.getLogger(__name__)

_UNEXPECTED = "The gateway failed. Its log has the cause."


class Unauthenticated(errors.PermissionDenied):
    """The request has no token that this gateway knows."""


class Overloaded(errors.LimitExceeded):
    """Too much is going on at once. Trying again later may help."""


class KeyReused(errors.Conflict):
    """Not a 409, on which OpenAI clients try again."""


class ProblemDetails(Record):
    """The body of a refusal or a failure."""

    title: str
    status: int
    detail: str
    """The cause and the remedy."""
    code: str
    """Stable, and the same as in the library and on NATS."""
    problems: tuple[Problem, ...] = ()
    """Each fault of a refused change."""
    error: dict[str, str | None]
    """`code` and `message`, where NATS callers and OpenAI clients look for them, with OpenAI's `type` and `param`."""


_STATUSES: dict[type[HotplugError], int] = {
    errors.InvalidRequest: 400,
    errors.InvalidName: 400,
    Unauthenticated: 401,
    errors.BudgetExceeded: 402,
    errors.PermissionDenied: 403,
    errors.NotFound: 404,
    errors.ComponentNotFound: 404,
    errors.Conflict: 409,
    errors.ThreadBusy: 409,
    errors.DataLoss: 409,
    errors.Cancelled: 409,
    errors.Interrupted: 409,
    errors.DuplicateComponent: 409,
    errors.RegistrationLocked: 409,
    errors.LimitExceeded: 413,
    KeyReused: 422,
    Overloaded: 429,
    errors.ProviderError: 502,
    errors.Unavailable: 503,
    errors.TimedOut: 504,
}
_HEADERS = {401: {"www-authenticate": "Bearer"}, 429: {"retry-after": "1"}, 503: {"retry-after": "1"}}
_OPENAI_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


def status_of(error: HotplugError) -> int:
    if error.problems and isinstance(error, errors.InvalidName | errors.ComponentNotFound):
        return 422  # The fault is in the change, not in the URL.
    known = next((_STATUSES[kind] for kind in type(error).__mro__ if kind in _STATUSES), None)
    return known or (500 if error.code == HotplugError.code else 422)


def openai_error(error: ErrorInfo, status: int) -> dict[str, str | None]:
    """The error object of OpenAI's APIs."""
    type = "server_error" if status >= 500 else _OPENAI_TYPES.get(status, "invalid_request_error")
    return {**error.brief(), "type": type, "param": None}


def problem(
    error: HotplugError, status: int | None = None, headers: Mapping[str, str] | None = None, *, path: str = ""
) -> Response:
    """`path` is the request's, by which a protocol gets its own form of error."""
    status, info = status or status_of(error), error.info
    body = ProblemDetails(
        title=HTTPStatus(status).phrase,
        status=status,
        detail=info.message,
        code=info.code,
        problems=info.problems,
        error=openai_error(info, status),
    )
    content, media_type = body_for(path, body.model_dump(mode="json"))
    return Response(content, status, {**_HEADERS.get(status, {}), **(headers or {})}, media_type)


def final_problem(error: HotplugError, headers: Mapping[str, str]) -> Response:
    """An answer on which no client tries again. Some go by the status alone, whatever `x-should-retry` says."""
    status = status_of(error)
    if status in (408, 409, 429) or status >= 500:
        status = 422
    return problem(error, status, {**headers, "x-should-retry": "false"})


def info_of(error: Exception) -> ErrorInfo:
    """What a caller may know of an error. One that was not expected goes to the log instead."""
    if isinstance(error, HotplugError):
        return error.info
    log.error("A request failed", exc_info=error)
    return HotplugError(_UNEXPECTED).info


async def _ours(connection: HTTPConnection, error: HotplugError) -> Response:
    return problem(error, path=connection.scope["path"])


async def _invalid(connection: HTTPConnection, error: RequestValidationError) -> Response:
    faults = (f"{'.'.join(map(str, fault['loc'][1:]))[:200]}: {fault['msg']}." for fault in error.errors()[:10])
    return problem(errors.InvalidRequest(" ".join(faults)), path=connection.scope["path"])


async def _unrouted(connection: HTTPConnection, error: HTTPException) -> Response:
    kind = errors.NotFound if error.status_code == 404 else errors.InvalidRequest
    refusal = kind(f"{error.detail}. /openapi.json lists the routes.")
    return problem(refusal, error.status_code, error.headers, path=connection.scope["path"])


async def _unexpected(connection: HTTPConnection, error: Exception) -> Response:
    """The server logs it."""
    return problem(HotplugError(_UNEXPECTED), path=connection.scope["path"])


HANDLERS: dict[type[Exception], Callable[..., Awaitable[Response]]] = {
    HotplugError: _ours,
    RequestValidationError: _invalid,
    WebSocketRequestValidationError: _invalid,
    HTTPException: _unrouted,
    Exception: _unexpected,
}
