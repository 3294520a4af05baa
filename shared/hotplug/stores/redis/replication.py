"""Waits until writes have reached a replica, and so would survive a failover."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from time import monotonic
from typing import Any

from redis import exceptions
from redis.asyncio import Redis
from redis.asyncio.cluster import RedisCluster

from hotplug.types.errors import Unavailable, describe

WAIT_MILLISECONDS = 1000
RECOUNT_SECONDS = 1
"""How long a server that has no replica is taken to have none."""
_PROBE = "#!lua flags=allow-oom\nreturn redis.call('SET', KEYS[1], '', 'PX', 1)"
"""A write that a full Redis takes too."""


class Replication:
    """It uses connections of its own, since `WAIT` holds up every command behind it."""

    def __init__(self, client: Redis | RedisCluster) -> None:
        self._client = client
        self._alone_until = 0.0

    async def missing(self, keys: Sequence[str]) -> set[str]:
        """Returns once a replica has the keys, if there is one. Those that a failover has lost are the result."""
        if monotonic() < self._alone_until:
            return set()
        try:
            found = await asyncio.gather(*(self._confirm(*group) for group in self._by_server(keys)))
        except (exceptions.RedisError, exceptions.RedisClusterException, OSError) as error:
            raise Unavailable(f"Redis did not confirm a write: {describe(error)}") from None
        if not any(replicas for replicas, _ in found):
            self._alone_until = monotonic() + RECOUNT_SECONDS
        return {key for _, missing in found for key in missing}

    def _by_server(self, keys: Sequence[str]) -> list[tuple[dict[str, Any], Sequence[str]]]:
        """The keys in groups, each with the options that send a command to their server."""
        if not isinstance(self._client, RedisCluster):
            return [({}, keys)]
        by_node = defaultdict(list)
        for key in keys:
            by_node[self._client.get_node_from_key(key)].append(key)
        return [({"target_nodes": node}, group) for node, group in by_node.items()]

    async def _confirm(self, server: dict[str, Any], keys: Sequence[str]) -> tuple[int, list[str]]:
        """How many replicas the server has, and which of the keys it lacks."""
        client: Any = self._client
        replicas = (await client.info("replication", **server)).get("connected_slaves", 0)
        pipeline = client.pipeline(transaction=False)
        for key in keys:
            pipeline.exists(key)
        # WAIT waits for this connection's last write, and a replica that has it has all that came before it.
        pipeline.execute_command("EVAL", _PROBE, 1, f"{keys[0]}:probe")
        pipeline.execute_command("WAIT", min(replicas, 1), WAIT_MILLISECONDS, **server)
        *exist, _, confirmed = await pipeline.execute()
        if replicas and not confirmed:
            raise Unavailable("No replica of Redis has confirmed a write.")
        return replicas, [key for key, exists in zip(keys, exist, strict=True) if not exists]
