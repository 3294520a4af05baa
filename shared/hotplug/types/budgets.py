"""The `budgets` request: how much of their budgets tenants have used."""

from datetime import date
from typing import Literal

from hotplug.types.base import Record, StrictModel
from hotplug.types.ids import OwnerName


class BudgetsRequest(StrictModel):
    tenant: OwnerName | None = None
    """Without one, the tenants with the highest cost and with the most runs in the last 30 days."""


class BudgetUse(Record):
    """One limit of one tenant's budget, in the present day or month."""

    tenant: str
    plan: str
    """That of the tenant's latest run."""
    per: Literal["day", "month"]
    unit: Literal["usd", "tokens"]
    used: float
    """It includes what calls in progress have reserved."""
    limit: float
    renews_on: date

    @property
    def share(self) -> float:
        return self.used / self.limit if self.limit else 1


class Budgets(Record):
    budgets: list[BudgetUse]
    """The fullest first."""
    more: bool = False
    """There are other tenants, which were not looked at. Ask for one by name."""
