"""Tells a provider's outage from the other exceptions of a framework's model. It imports no framework and no SDK."""

from hotplug.plugins.providers.failures import failure
from hotplug.types.errors import HotplugError, ProviderUnavailable, describe

_CONNECTION_ERRORS = {
    "ConnectionError",  # Python, requests and botocore
    "APIConnectionError",  # the SDKs of OpenAI and Anthropic, and LiteLLM
    "ModelConnectionError",  # pydantic-ai and LangChain
    "NetworkError",  # httpx, as are the next two
    "RemoteProtocolError",
    "TimeoutException",
}
"""By the name of the class or of one of its bases, since each library has its own."""


def outage_of(error: BaseException) -> ProviderUnavailable | None:
    """See `OutageOf`. A server's answer is judged as for Hotplug's own providers, so a spent quota is no outage."""
    if isinstance(error, HotplugError):
        return error if isinstance(error, ProviderUnavailable) else None
    if isinstance(error, ExceptionGroup):  # Every fallback has failed.
        return next(filter(None, map(outage_of, error.exceptions)), None)
    if _CONNECTION_ERRORS.intersection(kind.__name__ for kind in type(error).__mro__):
        return ProviderUnavailable(describe(error))

    response = getattr(error, "response", None)
    status = getattr(error, "status_code", None) or getattr(response, "status_code", None)
    body = getattr(error, "body", None)
    if isinstance(status, int) or isinstance(body, dict):
        headers = getattr(error, "headers", None) or getattr(response, "headers", None)
        is_inside_stream = not isinstance(status, int) or status == 200
        judged = failure(None if is_inside_stream else status, body or str(error), headers)
        return judged if isinstance(judged, ProviderUnavailable) else None
    if getattr(error, "is_retryable", False):  # LangChain's own errors
        return ProviderUnavailable(describe(error))
    return outage_of(error.__cause__) if error.__cause__ else None
