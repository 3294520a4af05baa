"""Usage and budgets, in memory."""

from collections.abc import AsyncIterator, Iterable, Mapping, Sequence

from hotplug.types.plans import Balance, Reservation
from hotplug.types.usage import Counts, UsageEntry, UsageKey


class MemoryLedger:
    """See `Ledger`."""

    def __init__(self) -> None:
        self._usage: dict[str, dict[UsageKey, Counts]] = {}
        self._balances: dict[str, dict[str, Balance]] = {}
        self._holds: set[str] = set()

    def _add_usage(self, entries: Iterable[UsageEntry]) -> None:
        for key, counts in entries:
            of_day = self._usage.setdefault(key.day, {})
            of_day[key] = of_day[key].plus(counts) if key in of_day else counts

    async def usage_days(self) -> list[str]:
        return sorted(day for day, entries in self._usage.items() if entries)

    async def usage_on(self, day: str, tenant: str | None = None) -> AsyncIterator[UsageEntry]:
        for key, counts in list(self._usage.get(day, {}).items()):
            if tenant in (None, key.tenant):
                yield key, counts

    async def put_usage(self, day: str, entries: Sequence[UsageEntry]) -> None:
        self._usage[day] = dict(entries)

    async def anonymize_usage(self, tenant: str | None, user: str | None) -> None:
        for of_day in self._usage.values():
            named = [key for key in of_day if key.tenant == tenant and key.user and user in (None, key.user)]
            self._add_usage([(key._replace(user=None), of_day.pop(key)) for key in named])

    async def reserve(self, tenant: str, hold_id: str, reservations: Sequence[Reservation], now: float) -> bool:
        if hold_id in self._holds:
            return True
        balances = self._balances.setdefault(tenant, {})
        updated = {}
        for account, period, max_total, amount in reservations:
            balance = balances.get(account)
            if balance is None or balance.period < period:
                balance = Balance(period)
            if balance.total > max_total:
                return False
            updated[account] = Balance(balance.period, balance.total + amount, balance.held + amount, now)
        balances.update(updated)
        self._holds.add(hold_id)
        return True

    async def settle(
        self, tenant: str, hold_id: str, reservations: Sequence[Reservation], used: Sequence[float]
    ) -> None:
        if hold_id not in self._holds:
            return
        self._holds.remove(hold_id)
        balances = self._balances[tenant]
        for (account, period, _, amount), spent in zip(reservations, used, strict=True):
            balance = balances[account]
            if balance.period == period:
                balances[account] = balance._replace(total=balance.total - amount + spent, held=balance.held - amount)

    async def balances(self, tenant: str, accounts: Sequence[str] | None = None) -> dict[str, Balance]:
        balances = self._balances.get(tenant, {})
        return {account: balances[account] for account in accounts or balances if account in balances}

    async def tenants_with_balances(self) -> AsyncIterator[str]:
        for tenant in [tenant for tenant, balances in self._balances.items() if balances]:
            yield tenant

    async def put_balances(self, tenant: str, balances: Mapping[str, Balance]) -> None:
        self._balances[tenant] = dict(balances)
