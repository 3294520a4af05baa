"""The HTTP client that providers, tools and webhooks use."""

from collections.abc import Mapping, Sequence
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp

CONNECT_TIMEOUT = 10


def session_for(
    url: str, headers: Mapping[str, str] | None = None, middlewares: Sequence[aiohttp.ClientMiddlewareType] = ()
) -> aiohttp.ClientSession:
    """A session for the host of `url`. Only connecting has a time limit: the caller bounds the rest."""
    address = urlsplit(url)
    session = aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        headers=headers,
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_TIMEOUT),
        cookie_jar=aiohttp.DummyCookieJar(),  # One caller's cookies must not reach the next.
        middlewares=middlewares,
        # Read once: `trust_env` would read it in a thread for each request.
        proxy=None if proxy_bypass(address.hostname or "") else getproxies().get(address.scheme),
    )
    session.headers.setdefault("User-Agent", "hotplug")
    return session
