"""The items of a run store's ledger, which move with its records."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any

from hotplug.extensions.stores import Ledger, offers
from hotplug.types.plans import Balance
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


async def ledger_keys(store: Any) -> AsyncIterator[DayOfUsage | TenantBalances]:
    if offers(store, Ledger):
        for day in await store.usage_days():
            yield DayOfUsage(day)
        async for tenant in store.tenants_with_balances():
            yield TenantBalances(tenant)
