"""From a URL to a Redis client."""

from typing import Any

from redis.asyncio import Redis

from hotplug.data.errors import InvalidManifest
from hotplug.extensions.secrets import VAULT, without_password

TIMEOUT = 10


def connect(url: str, password: str | None) -> Any:
    """A client that connects when first used and never retries: `Link` does that."""
    VAULT.add_url(url)
    options: dict[str, Any] = {
        "password": password,
        "protocol": 2,
        "socket_timeout": TIMEOUT,
        "socket_connect_timeout": 3,
    }
    try:
        return Redis.from_url(url, **options)
    except ValueError as error:
        raise InvalidManifest(f"{without_password(url)!r} is not a Redis URL. {error}.") from None
