"""Moves the usage and the budgets that a run store keeps beside its records."""

from collections.abc import AsyncIterator, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from hotplug.extensions.stores import Ledger, offers
from hotplug.stores.migration.movers import Mover
from hotplug.types.errors import DataLoss
from hotplug.types.plans import Balance
from hotplug.types.runs import RunRecord
from hotplug.types.usage import Counts, UsageEntry, UsageKey


@dataclass(frozen=True)
class DayOfUsage:
    """All the usage of one day."""

    day: str

    async def read(self, ledger: Ledger) -> list[UsageEntry]:
        totals: dict[UsageKey, Counts] = {}
        async for key, counts in ledger.usage_on(self.day):
            totals[key] = totals.get(key, Counts()).plus(counts)
        # Sums of floats depend on their order, and two reads must compare equal.
        rounded = [(key, counts._replace(cost_usd=round(counts.cost_usd, 12))) for key, counts in totals.items()]
        return sorted(rounded, key=lambda entry: repr(entry[0]))

    async def write(self, ledger: Ledger, item: list[UsageEntry]) -> None:
        await ledger.put_usage(self.day, item)


@dataclass(frozen=True)
class TenantBalances:
    """What a tenant and its users have spent of their budgets."""

    tenant: str

    async def read(self, ledger: Ledger) -> list[tuple[str, Balance]]:
        return sorted((await ledger.balances(self.tenant)).items())

    async def write(self, ledger: Ledger, item: list[tuple[str, Balance]]) -> None:
        await ledger.put_balances(self.tenant, dict(item))


class LedgerMover(Mover[DayOfUsage | TenantBalances, list[Any]]):
    """For two run stores, either of which may be no `Ledger`."""

    unit = "days of usage and tenants' budgets"

    async def keys(self, store: Any) -> AsyncIterator[DayOfUsage | TenantBalances]:
        if offers(self.target, Ledger):
            async for key in _keys_of(store):
                yield key

    async def recent_keys(self, records: Sequence[RunRecord]) -> Iterable[DayOfUsage | TenantBalances]:
        return []  # Usage changes only with a record, so the records show whether a copy is stale.

    async def read(self, store: Any, key: DayOfUsage | TenantBalances) -> list[Any]:
        return await key.read(store) if offers(store, Ledger) else []

    async def write(self, key: DayOfUsage | TenantBalances, item: list[Any]) -> None:
        await key.write(self.target, item)

    async def delete(self, key: DayOfUsage | TenantBalances) -> None:
        await key.write(self.target, [])

    async def check(self) -> None:
        if offers(self.target, Ledger) or self.around.abandon_data:
            return
        if await anext(_keys_of(self.source), None):
            raise DataLoss(
                f"{type(self.target).__name__} cannot keep this fleet's usage and budgets. "
                "Give it the methods of `Ledger`, or pass --abandon-data to leave them behind."
            )


async def _keys_of(store: Any) -> AsyncIterator[DayOfUsage | TenantBalances]:
    if offers(store, Ledger):
        for day in await store.usage_days():
            yield DayOfUsage(day)
        async for tenant in store.tenants_with_balances():
            yield TenantBalances(tenant)
