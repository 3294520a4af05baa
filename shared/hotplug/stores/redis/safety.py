"""Whether a Redis is set up so that it keeps what it has confirmed."""

import logging
from collections.abc import Mapping
from typing import Any

from redis import exceptions
from redis.asyncio import Redis
from redis.asyncio.cluster import RedisCluster

log = logging.getLogger(__name__)


async def risks(client: Redis | RedisCluster, *, must_persist: bool) -> list[str]:
    """What could lose our keys on any master, each with its remedy."""
    try:
        if isinstance(client, RedisCluster):
            servers = [await client.info(target_nodes=node) for node in client.get_primaries()]
        else:
            servers = [await client.info()]
    except exceptions.NoPermissionError:
        log.warning("This Redis user may not run INFO, so nothing shows whether Redis could lose data.")
        return []
    found = []
    if any(map(_may_evict, servers)):
        found.append("It may evict our keys: set `maxmemory-policy noeviction`.")
    if must_persist and any(map(_has_only_copy, servers)):
        found.append("It has neither an append-only file nor a replica: set `appendonly yes`.")
    return found


def _may_evict(info: Mapping[str, Any]) -> bool:
    """The `volatile-` policies evict only keys that expire, and none of ours that hold data do."""
    return bool(info.get("maxmemory")) and info.get("maxmemory_policy", "").startswith("allkeys")


def _has_only_copy(info: Mapping[str, Any]) -> bool:
    return info.get("aof_enabled") == 0 and not info.get("connected_slaves")
