"""Usage and budgets. Each shard of the run records has usage of its own, which changes together with them.

A day's usage is a sorted set in the order of its text, so that a tenant's or a user's is one range of it. A member is
a key in JSON, a newline, and the counts in MessagePack. A tenant's balances are one hash, by account.
"""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence

from msgspec import json, msgpack

from hotplug.stores.redis.base import RedisStore
from hotplug.stores.redis.keys import SHARDS
from hotplug.types.plans import Balance, Reservation
from hotplug.types.usage import Counts, UsageEntry, UsageKey

PAGE = 1000
_HOLD = "hold:"
"""Starts the fields of a tenant's hash that mark the holds which are not settled."""


def starting_with(*fields: str | None) -> tuple[bytes, bytes]:
    """The bounds of the members whose keys have these first fields."""
    start = json.encode(fields).removesuffix(b"]")
    return b"[" + start + b",", b"(" + start + b"-"


def _entry(member: bytes) -> UsageEntry:
    key, _, counts = member.partition(b"\n")
    return json.decode(key, type=UsageKey), msgpack.decode(counts, type=Counts)


class RedisLedger(RedisStore):
    """See `Ledger`."""

    def _usage_arguments(self, shard: int, entries: Sequence[UsageEntry]) -> tuple[tuple[str, ...], bytes]:
        """The keys and the argument with which `swap_run.lua` adds to a shard's usage."""
        keys = (self._keys.usage_days(shard), *(self._keys.usage(shard, key.day) for key, _ in entries))
        return keys, msgpack.encode([(key.day, json.encode(key).decode(), counts) for key, counts in entries])

    async def usage_days(self) -> list[str]:
        shards = await asyncio.gather(
            *(self._link.call("SMEMBERS", self._keys.usage_days(shard)) for shard in range(SHARDS))
        )
        return sorted({day.decode() for days in shards for day in days})

    async def usage_on(self, day: str, tenant: str | None = None) -> AsyncIterator[UsageEntry]:
        bounds = starting_with(day) if tenant is None else starting_with(day, tenant)
        reading = (self._members(self._keys.usage(shard, day), *bounds) for shard in range(SHARDS))
        for members in await asyncio.gather(*reading):
            for member in members:
                yield _entry(member)
            await asyncio.sleep(0)  # A large report must not hold up the runs.

    async def _members(self, key: str, lower: bytes, upper: bytes) -> list[bytes]:
        members: list[bytes] = []
        while True:
            page = await self._link.call("ZRANGEBYLEX", key, lower, upper, "LIMIT", 0, PAGE)
            members += page
            if len(page) < PAGE:
                return members
            lower = b"(" + page[-1].partition(b"\n")[0] + b"\v"  # Past that key, whatever its counts are by now.

    async def put_usage(self, day: str, entries: Sequence[UsageEntry]) -> None:
        for shard in range(SHARDS):
            await self._link.call("DEL", self._keys.usage(shard, day))
            await self._link.call("SREM", self._keys.usage_days(shard), day)
        if entries:
            await self._link.call("SADD", self._keys.usage_days(0), day)
        members = (json.encode(key) + b"\n" + msgpack.encode(counts) for key, counts in entries)
        await asyncio.gather(*(self._link.call("ZADD", self._keys.usage(0, day), 0, member) for member in members))

    async def anonymize_usage(self, tenant: str | None, user: str | None) -> None:
        for day in await self.usage_days():
            bounds = starting_with(day, tenant) if user is None else starting_with(day, tenant, user)
            await asyncio.gather(*(self._anonymize(shard, day, *bounds) for shard in range(SHARDS)))

    async def _anonymize(self, shard: int, day: str, lower: bytes, upper: bytes) -> None:
        keys = (self._keys.usage(shard, day),)
        moves = [
            self._link.run("move_usage", keys, json.encode(key), json.encode(key._replace(user=None)), past_limit=True)
            for key, _ in map(_entry, await self._members(keys[0], lower, upper))
            if key.user is not None
        ]
        await asyncio.gather(*moves)

    async def reserve(self, tenant: str, hold_id: str, reservations: Sequence[Reservation], now: float) -> bool:
        keys = (self._keys.balances(tenant),)
        packed = msgpack.encode(reservations)
        return bool(await self._link.run("reserve", keys, _HOLD + hold_id, packed, str(now), past_limit=True))

    async def settle(
        self, tenant: str, hold_id: str, reservations: Sequence[Reservation], used: Sequence[float]
    ) -> None:
        arguments = (_HOLD + hold_id, msgpack.encode(reservations), msgpack.encode(used))
        await self._link.run("settle", (self._keys.balances(tenant),), *arguments, past_limit=True)

    async def balances(self, tenant: str, accounts: Sequence[str] | None = None) -> dict[str, Balance]:
        key = self._keys.balances(tenant)
        if accounts is None:
            fields = [field.decode() for field in await self._link.call("HKEYS", key)]
            accounts = [field for field in fields if not field.startswith(_HOLD)]
        values = await self._link.call("HMGET", key, *accounts) if accounts else []
        found = zip(accounts, values, strict=True)
        return {account: msgpack.decode(value, type=Balance) for account, value in found if value}

    def tenants_with_balances(self) -> AsyncIterator[str]:
        return self._scan("balances")

    async def put_balances(self, tenant: str, balances: Mapping[str, Balance]) -> None:
        key = self._keys.balances(tenant)
        await self._link.call("DEL", key)
        await asyncio.gather(
            *(self._link.call("HSET", key, account, msgpack.encode(balance)) for account, balance in balances.items())
        )
