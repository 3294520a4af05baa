"""How full a Redis is."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from redis import exceptions
from redis.asyncio import Redis
from redis.asyncio.cluster import RedisCluster

SECONDS = 1


async def fullest(client: Redis | RedisCluster) -> float:
    """The highest share of its `maxmemory` that any master uses. One that has no limit or does not answer has 0."""
    shares = [_share(client, master) for master in _masters(client)]
    return max(await asyncio.gather(*shares), default=0)


def _masters(client: Redis | RedisCluster) -> list[dict[str, Any]]:
    """For each, the options that send a command there."""
    return [{"target_nodes": node} for node in client.get_primaries()] if isinstance(client, RedisCluster) else [{}]


async def _share(client: Redis | RedisCluster, master: Mapping[str, Any]) -> float:
    with suppress(exceptions.RedisError, exceptions.RedisClusterException, OSError):
        info = await asyncio.wait_for(client.info("memory", **master), SECONDS)
        if limit := info.get("maxmemory"):
            return float(info["used_memory"] / limit)
    return 0
