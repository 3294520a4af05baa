"""Holds a call's estimate against the budgets of its run's plan, and then charges them what it used."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from hashlib import blake2b
from math import inf
from secrets import token_hex
from typing import Literal, NamedTuple

from hotplug.engine.plans import plan_of
from hotplug.engine.scope import Scope
from hotplug.extensions.stores import Ledger, RunStore, offers
from hotplug.support.retry import Backoff
from hotplug.types.charges import Charge
from hotplug.types.errors import BudgetExceeded, StoreFull, Unavailable, Unsupported
from hotplug.types.plans import Balance, Budget, Plan, Reservation

MAX_SHARE_HELD = 0.25
"""The most of a budget that a call holds beyond what it is expected to use, so that one lost call cannot empty it."""
MAX_WAIT_FOR_CALLS = 30
"""Seconds after which calls that still hold part of a budget are taken to be lost, and are no longer waited for."""
BACKOFF = Backoff(0.03, 0.7)
"""Between a call's tries to find room in a budget."""


class Use(NamedTuple):
    """What a budget counts of a call."""

    tokens: int
    cost_usd: float | None
    """None if no price is known, or none is needed."""


class Estimate(NamedTuple):
    """What a call may use. It needs room for `expected`, and holds `most` until it has ended."""

    expected: Use
    most: Use


@dataclass(frozen=True, slots=True)
class Account:
    """One limit of one budget."""

    user: str | None
    """None for the budget of the whole tenant."""
    budget: Budget
    unit: Literal["usd", "tokens"]
    limit: float
    today: date

    @property
    def name(self) -> str:
        """The ledger has this, which does not give the user's name away."""
        whose = blake2b(self.user.encode(), digest_size=12).hexdigest() if self.user else "tenant"
        return f"{whose}:{self.budget.per}:{self.unit}"

    def amount(self, use: Use | Charge) -> float:
        return (use.cost_usd or 0.0) if self.unit == "usd" else use.tokens

    def reservation(self, estimate: Estimate | None) -> Reservation:
        period = self.budget.period(self.today)
        if estimate is None:
            return Reservation(self.name, period, inf, 0)
        needed = self.amount(estimate.expected)
        held = max(needed, min(self.amount(estimate.most), self.limit * MAX_SHARE_HELD))
        max_total = self.limit - max(needed, 1e-9)  # Nothing passes a budget that is used up.
        return Reservation(self.name, period, max_total, held)

    def exceeded(self, balance: Balance) -> BudgetExceeded:
        whose = "user" if self.user else "tenant"
        if self.unit == "usd":
            used = f"${balance.total:,.6g} of ${self.limit:,.6g}"
        else:
            used = f"{balance.total:,.0f} of {self.limit:,.0f} tokens"
        return BudgetExceeded(
            f"The {whose}'s budget for the {self.budget.per} has no room for this call: it has used {used}. "
            f"Raise it in the plan, or wait until {self.budget.renews_on(self.today)} (UTC), and retry the run."
        )


def ledger_of(store: RunStore) -> Ledger:
    if offers(store, Ledger):
        return store
    raise Unsupported(
        f"The run store {type(store).__name__} keeps no usage and no budgets. "
        "Give it the methods of `Ledger`, or use a built-in run store."
    )


def accounts_of(scope: Scope) -> list[Account]:
    """Those that the scope's calls are charged to. Most runs have none."""
    tree = scope.tree
    plan = plan_of(tree.record, tree.live)
    if plan is None:
        return []
    return accounts_in(plan, tree.record.user, tree.journal.now().date())


def accounts_in(plan: Plan, user: str | None, today: date) -> list[Account]:
    """A tenant's accounts on that plan, and those of one of its users."""
    budgets: list[tuple[str | None, Budget | None]] = [(None, plan.budget)]
    if user:
        budgets.append((user, plan.user_budget))
    accounts = []
    for whose, budget in budgets:
        if budget and budget.usd is not None:
            accounts.append(Account(whose, budget, "usd", budget.usd, today))
        if budget and budget.tokens is not None:
            accounts.append(Account(whose, budget, "tokens", budget.tokens, today))
    return accounts


class BudgetHold:
    """What one call holds of its accounts. If it is never settled, as after a crash, it stays charged."""

    def __init__(self, scope: Scope, accounts: Sequence[Account]) -> None:
        self._scope = scope
        self._accounts = accounts
        self._reservations: list[Reservation] = []
        self._ledger = ledger_of(scope.tree.stores.run)
        self._tenant = scope.tree.record.tenant or ""
        self._id = token_hex(12)
        self._may_be_held = False

    async def take(self, estimate: Callable[[], Estimate]) -> None:
        """Raises `BudgetExceeded` if there is no room. It first waits for calls that may give some back.

        Those calls also improve the estimate, so each try asks for it anew.
        """
        scope = self._scope
        await scope.tree.settling.join()  # The run's earlier calls give back what they held.
        retries = 0
        while not await self._reserve(estimate()):
            names = [account.name for account in self._accounts]
            self._check_worth_waiting(await scope.use_store(self._ledger.balances(self._tenant, names)))
            scope.suspend_if_stopping()
            with scope.tree.gate_time:
                await asyncio.sleep(BACKOFF.pause(retries))
            retries += 1

    async def take_nothing(self) -> None:
        """For what is used already. It is never refused."""
        await self._reserve(None)

    async def _reserve(self, estimate: Estimate | None) -> bool:
        self._reservations = [account.reservation(estimate) for account in self._accounts]
        self._may_be_held = True  # The call may be cancelled before the answer comes.
        now = self._scope.tree.journal.now().timestamp()
        reserving = self._ledger.reserve(self._tenant, self._id, self._reservations, now)
        self._may_be_held = await self._scope.use_store(reserving)
        return self._may_be_held

    def _check_worth_waiting(self, balances: dict[str, Balance]) -> None:
        now = self._scope.tree.journal.now().timestamp()
        for account, reservation in zip(self._accounts, self._reservations, strict=True):
            balance = balances.get(account.name)
            if balance is None or balance.period < reservation.period:
                balance = Balance(reservation.period)
            may_come_back = balance.held if now - balance.last_held < MAX_WAIT_FOR_CALLS else 0
            if balance.total - may_come_back > reservation.max_total:
                raise account.exceeded(balance)

    def settle(self, charges: Sequence[Charge], *, is_lost: bool = False) -> None:
        """Gives back what was held, and charges what was used. That travels with the run's next commit.

        A lost call gets nothing back, as in a crash: its provider may have finished an answer that nobody read.
        """
        if not self._may_be_held:
            return
        used = []
        for account, reservation in zip(self._accounts, self._reservations, strict=True):
            amount = sum(map(account.amount, charges))
            used.append(max(amount, reservation.amount) if is_lost else amount)
        self._scope.tree.settling.spawn(self._settle(used))

    async def _settle(self, used: Sequence[float]) -> None:
        with suppress(Unavailable, StoreFull):  # The answer is worth more than the difference.
            await self._ledger.settle(self._tenant, self._id, self._reservations, used)


async def pay_unreserved(scope: Scope) -> None:
    """Charges the accounts for what `ctx.add_usage` has reported, which nothing could reserve."""
    charges, scope.tree.unreserved = scope.tree.unreserved, []
    if charges and (accounts := accounts_of(scope)):
        hold = BudgetHold(scope, accounts)
        await hold.take_nothing()
        hold.settle(charges)
