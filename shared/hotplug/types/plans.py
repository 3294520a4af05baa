"""A plan: the limits of each tenant that is on it."""

from collections.abc import Iterator
from datetime import date, timedelta
from typing import Annotated, Literal, NamedTuple

from pydantic import Field, NonNegativeInt, PositiveInt

from hotplug.types.base import StrictModel
from hotplug.types.errors import InvalidManifest, Problem
from hotplug.types.specs import Spec


class Budget(StrictModel):
    """What may be spent in each calendar day or month, in UTC. With both limits, the first that is reached counts."""

    usd: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None
    """US dollars."""
    tokens: NonNegativeInt | None = None
    """Input and output together."""
    per: Literal["day", "month"]
    """The period."""

    def period(self, today: date) -> str:
        """Such as `2027-03` or `2027-03-01`. A later period sorts after an earlier one."""
        return today.isoformat() if self.per == "day" else f"{today:%Y-%m}"

    def renews_on(self, today: date) -> date:
        if self.per == "day":
            return today + timedelta(days=1)
        return (today.replace(day=1) + timedelta(days=31)).replace(day=1)


class Plan(Spec):
    """Each limit applies to each tenant on the plan, separately."""

    weight: Annotated[float, Field(ge=0.001, le=1000)] = 1
    """The tenant's share of the turns, while runs wait for a slot or a provider."""
    max_running: PositiveInt | None = None
    """How many of the tenant's root runs execute at once, in the whole fleet."""
    budget: Budget | None = None
    """What the tenant may spend."""
    user_budget: Budget | None = None
    """What each of the tenant's users may spend."""

    def problems(self) -> Iterator[Problem]:
        for name, budget in (("budget", self.budget), ("user_budget", self.user_budget)):
            if budget and budget.usd is None and budget.tokens is None:
                yield InvalidManifest.problem("A budget needs `usd` or `tokens`.", path=[name])


class Balance(NamedTuple):
    """Where an account stands. An account counts one unit of one budget, for a tenant or for one of its users."""

    period: str
    total: float = 0
    """What was spent in the period, including what is held."""
    held: float = 0
    """For calls that are in progress, or were lost."""
    last_held: float = 0
    """When something was last held, in seconds since 1970."""


class Reservation(NamedTuple):
    """What one call asks of one account."""

    account: str
    period: str
    max_total: float
    """The call is refused if the account's total is over this."""
    amount: float
    """What to hold until the call has ended."""
