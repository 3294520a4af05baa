"""From a URL to a client of one server, of the master that sentinels name, or of a cluster.

    redis://user:password@host:6379/0
    redis+sentinel://user:password@host:26379,host:26379/master-name/0
    redis+cluster://user:password@host:6379,host:6379

`rediss` in place of `redis` means TLS. The query takes redis-py's options, such as `ssl_ca_certs`, and also
`password_file`, `sentinel_username` and `sentinel_password_file`.
"""

from functools import cache
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from redis import exceptions
from redis.asyncio import Connection, ConnectionPool, Redis
from redis.asyncio.cluster import ClusterNode, RedisCluster
from redis.asyncio.connection import AbstractConnection, parse_url
from redis.asyncio.retry import Retry
from redis.asyncio.sentinel import Sentinel
from redis.backoff import NoBackoff

from hotplug.extensions.secrets import MASKER, read_file, without_password
from hotplug.types.errors import InvalidManifest

TIMEOUT = 10
_DEFAULTS = {"protocol": 2, "socket_timeout": TIMEOUT, "socket_connect_timeout": 3}


def address(url: str) -> str:
    """For messages."""
    return without_password(url).partition("?")[0]


def connect(url: str, password: str | None) -> Any:
    """A client that connects when first used and never retries: `Link` does that."""
    MASKER.add_url(url)
    try:
        return _client(url, password)
    except (ValueError, TypeError, exceptions.RedisClusterException) as error:
        raise InvalidManifest(f"{address(url)!r} is not a Redis URL. {MASKER.mask(str(error))}.") from None


def _client(url: str, password: str | None) -> Any:
    parts = urlsplit(url)
    scheme, _, topology = parts.scheme.partition("+")
    user, at, hosts = parts.netloc.rpartition("@")
    name, _, database = parts.path.strip("/").partition("/") if topology == "sentinel" else ("", "", parts.path)
    one_server = f"{scheme}://{user}{at}{hosts.partition(',')[0] if topology else hosts}/{database.strip('/')}"
    options: dict[str, Any] = _DEFAULTS | {"password": password} | dict(parse_url(f"{one_server}?{parts.query}"))
    if file := options.pop("password_file", None):
        options["password"] = read_file(file)
    MASKER.add(options["password"])
    if scheme != "rediss" and any(option.startswith("ssl_") for option in options):
        raise ValueError("Its ssl_ options need TLS: start it with rediss")
    options.pop("decode_responses", None)  # The stores read bytes, whatever the URL's other users want.
    if not topology:
        options["connection_class"] = _following_failovers(options.get("connection_class", Connection))
        pool = ConnectionPool(**options)
        pool.make_connection()  # type: ignore[no-untyped-call]  # Opens nothing, and refuses an unknown option.
        return Redis.from_pool(pool)
    options = {key: value for key, value in options.items() if key not in ("host", "port", "connection_class")}
    options |= {"ssl": scheme == "rediss", "retry": Retry(NoBackoff(), 0)}
    if topology == "cluster":
        return RedisCluster(startup_nodes=[ClusterNode(*each) for each in _hosts(hosts, 6379)], **options)
    if topology == "sentinel" and name:
        return _master(_hosts(hosts, 26379), unquote(name), options, parse_qs(parts.query, keep_blank_values=True))
    raise ValueError("Write redis://HOST, redis+cluster://HOST,HOST or redis+sentinel://HOST,HOST/MASTER-NAME")


class _MasterConnection(AbstractConnection):
    """A connection that closes itself once its server has become a replica.

    A managed Redis fails over by pointing its address at the new master. Connections that are already open stay with
    the old one, which refuses every write. The next command opens a new connection, and so reaches the new master.
    """

    async def read_response(self, *args: Any, **options: Any) -> Any:
        try:
            return await super().read_response(*args, **options)
        except (exceptions.ReadOnlyError, exceptions.MasterDownError) as error:
            await self.disconnect(nowait=True)
            raise exceptions.ConnectionError(f"it is a replica, not the master ({error})") from None


@cache
def _following_failovers(transport: type[AbstractConnection]) -> type:
    """`transport` is redis-py's class for TCP, TLS or a Unix socket."""
    return type(transport.__name__, (_MasterConnection, transport), {})


def _hosts(hosts: str, port: int) -> list[tuple[str, int]]:
    addresses = (urlsplit(f"//{host}") for host in hosts.split(","))
    return [(address.hostname or "", address.port or port) for address in addresses]


class _Master(Redis):
    """A client of the master that sentinels name. Closing it closes the connections to the sentinels too."""

    sentinels: Sentinel

    async def aclose(self, close_connection_pool: bool | None = None) -> None:
        await super().aclose(close_connection_pool)
        await self.sentinels.aclose()


def _master(hosts: list[tuple[str, int]], name: str, options: dict[str, Any], query: dict[str, list[str]]) -> Redis:
    """Sentinels get the servers' credentials, unless `sentinel_password_file` names their own or is empty."""
    options = {key: value for key, value in options.items() if not key.startswith("sentinel_")}
    own = options | {"db": 0, "socket_timeout": 1, "socket_connect_timeout": 1}  # There are others to ask.
    for file in query.get("sentinel_password_file", ()):
        own |= {"username": query.get("sentinel_username", [None])[0], "password": read_file(file) if file else None}
    sentinel = Sentinel(hosts, sentinel_kwargs=own, **options)
    master: _Master = sentinel.master_for(name, redis_class=_Master)
    master.sentinels = sentinel
    return master
