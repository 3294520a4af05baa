"""The HTTP client that providers, tools and webhooks use."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from email.utils import parsedate_to_datetime
from ipaddress import ip_address
from math import isfinite
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp

from hotplug.types.base import utc_now

CONNECT_TIMEOUT = 10


def proxy_for(url: str) -> str | None:
    """What is meant for this machine never leaves it."""
    address = urlsplit(url)
    host = address.hostname or ""
    with suppress(ValueError):
        if host == "localhost" or ip_address(host).is_loopback:
            return None
    return None if proxy_bypass(host) else getproxies().get(address.scheme)


def session_for(
    url: str, headers: Mapping[str, str] | None = None, middlewares: Sequence[aiohttp.ClientMiddlewareType] = ()
) -> aiohttp.ClientSession:
    """A session for the host of `url`. Only connecting has a time limit: the caller bounds the rest."""
    session = aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        headers=headers,
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_TIMEOUT),
        cookie_jar=aiohttp.DummyCookieJar(),  # One caller's cookies must not reach the next.
        middlewares=middlewares,
        proxy=proxy_for(url),  # Read once: `trust_env` would read it in a thread for each request.
    )
    session.headers.setdefault("User-Agent", "hotplug")
    return session


def retry_after(headers: Mapping[str, str]) -> float | None:
    """In seconds. `Retry-After` holds a number of them, or a date."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            seconds = float(headers[name]) * unit
            if isfinite(seconds):
                return max(0, seconds)
    with suppress(KeyError, ValueError, TypeError):
        return max(0, (parsedate_to_datetime(headers["retry-after"]) - utc_now()).total_seconds())
    return None
