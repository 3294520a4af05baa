"""Usage and budgets, in the tables of `sql/stores_2.sql`."""

from collections.abc import AsyncIterator, Mapping, Sequence

from hotplug.stores.postgres.base import PostgresStore
from hotplug.types.plans import Balance, Reservation
from hotplug.types.usage import Counts, UsageEntry, UsageKey

_NO_REVISION = -1
_DAYS = """
    WITH RECURSIVE days AS (
        SELECT min(day) AS day FROM {schema}.usage
        UNION ALL
        SELECT (SELECT min(day) FROM {schema}.usage WHERE day > days.day) FROM days WHERE day IS NOT NULL
    )
    SELECT day FROM days WHERE day IS NOT NULL
"""
"""It skips from day to day in the index, where `DISTINCT` would read every row."""
_USAGE = """
    SELECT tenant, end_user, component, revision, model,
        sum(runs)::bigint, sum(model_runs)::bigint, sum(input_tokens)::bigint, sum(output_tokens)::bigint, sum(cost_usd)
    FROM {schema}.usage WHERE CONDITION GROUP BY tenant, end_user, component, revision, model
"""


def usage_rows(entries: Sequence[UsageEntry]) -> list[tuple[object, ...]]:
    """As values of the type `usage_entry`."""
    rows = []
    for key, counts in entries:
        revision = _NO_REVISION if key.revision is None else key.revision
        names = map(_stored, (key.tenant, key.user, key.component))
        rows.append((key.day, *names, revision, _stored(key.model), *counts))
    return rows


def _stored(name: str | None) -> bytes:
    return (name or "").encode()


def _name(stored: bytes) -> str | None:
    return stored.decode() or None


class PostgresLedger(PostgresStore):
    """See `Ledger`."""

    async def usage_days(self) -> list[str]:
        return [row[0] for row in await self._database.fetch(_DAYS)]

    async def usage_on(self, day: str, tenant: str | None = None) -> AsyncIterator[UsageEntry]:
        if tenant is None:
            rows = await self._database.fetch(_USAGE.replace("CONDITION", "day = $1"), day)
        else:
            query = _USAGE.replace("CONDITION", "day = $1 AND tenant = $2")
            rows = await self._database.fetch(query, day, tenant.encode())
        for its_tenant, user, component, revision, model, *counts in rows:
            revision = None if revision == _NO_REVISION else revision
            key = UsageKey(day, _name(its_tenant), _name(user), _name(component), revision, _name(model))
            yield key, Counts(*counts)

    async def put_usage(self, day: str, entries: Sequence[UsageEntry]) -> None:
        await self._database.write_alone("put_usage", day, usage_rows(entries))

    async def anonymize_usage(self, tenant: str | None, user: str | None) -> None:
        for day in await self.usage_days():
            await self._database.write_alone("anonymize_usage", day, _stored(tenant), user.encode() if user else None)

    async def reserve(self, tenant: str, hold_id: str, reservations: Sequence[Reservation], now: float) -> bool:
        return bool(await self._database.write_alone("reserve", tenant.encode(), hold_id, reservations, now))

    async def settle(
        self, tenant: str, hold_id: str, reservations: Sequence[Reservation], used: Sequence[float]
    ) -> None:
        await self._database.write_alone("settle", tenant.encode(), hold_id, reservations, used)

    async def balances(self, tenant: str, accounts: Sequence[str] | None = None) -> dict[str, Balance]:
        query = "SELECT account, period, total, held, last_held FROM {schema}.balances WHERE tenant = $1"
        if accounts is None:
            rows = await self._database.fetch(query, tenant.encode())
        else:
            rows = await self._database.fetch(f"{query} AND account = ANY ($2)", tenant.encode(), accounts)
        return {account: Balance(*fields) for account, *fields in rows}

    def tenants_with_balances(self) -> AsyncIterator[str]:
        return self._distinct("tenant", "balances", "true")

    async def put_balances(self, tenant: str, balances: Mapping[str, Balance]) -> None:
        rows = [(account, *balance) for account, balance in balances.items()]
        await self._database.write_alone("put_balances", tenant.encode(), rows)
