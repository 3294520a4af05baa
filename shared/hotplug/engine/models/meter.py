"""Meters calls to models: each is estimated, held against its run's budgets, priced, and noted for the journal."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from math import ceil
from typing import Self

from hotplug.engine.models.accounts import BudgetHold, Estimate, Use, accounts_of, pay_unreserved
from hotplug.engine.models.pricing import cost_of
from hotplug.engine.models.provider_gate import BYTES_A_TOKEN, LEARNING_RATE
from hotplug.engine.scope import Scope
from hotplug.types.charges import Charge
from hotplug.types.errors import BudgetExceeded
from hotplug.types.ids import kind_of, name_of
from hotplug.types.messages import NO_USAGE, Usage

LONG_ANSWER = 4096
"""The tokens that are held for an answer, where the provider has no `max_tokens`."""
PROMPT_MARGIN = 1.5
"""A prompt's tokens are guessed from its size, so this much more is held for it."""


@dataclass(slots=True)
class _Answers:
    """The recent average of the tokens in a provider's answers."""

    tokens: float = 0


class Meter:
    """Goes around one call, with `async with`. Entering raises `BudgetExceeded` if a budget has no room for it.

    `component` is the provider, or None for a model that an agent in code calls by itself. `prompt_tokens` gives a
    rough count of what is sent, and is called only where there is a budget. `model` names a model that has no provider.
    """

    def __init__(
        self,
        scope: Scope,
        component: str | None,
        prompt_tokens: Callable[[], float] = lambda: 0,
        model: str | None = None,
    ) -> None:
        self._model = model
        self._scope = scope
        self._component = component
        self._provider = scope.tree.extensions.get(component) if component else None
        self._count_prompt = prompt_tokens
        self._prompt_tokens = 0
        self._counts_dollars = False
        self._hold: BudgetHold | None = None
        self._used: list[Charge] = []
        self._is_lost = False

    async def __aenter__(self) -> Self:
        accounts = accounts_of(self._scope)
        if not accounts:
            return self
        await pay_unreserved(self._scope)
        self._prompt_tokens = ceil(self._count_prompt())
        self._counts_dollars = any(account.unit == "usd" for account in accounts)
        if self._counts_dollars and (self._provider or self._model) and self._use(1, 0).cost_usd is None:
            remedy = "Give it `prices`, or set" if self._provider else "Set"
            raise BudgetExceeded(
                f"The plan has a budget in dollars, and {self._component or self._model} has no known price. "
                f"{remedy} the budget in tokens."
            )
        self._hold = BudgetHold(self._scope, accounts)
        try:
            await self._hold.take(self._estimate)
        except BaseException:
            self._hold.settle(())
            raise
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        if self._hold:
            self._hold.settle(self._used, is_lost=self._is_lost)

    def record(self, usage: Usage, model: str | None) -> None:
        """Notes what the provider says that the call has used."""
        charge = self._charge(usage, model)
        self._scope.spend(usage, charge)
        self._used = [charge]
        if self._hold:
            answers = self._answers()
            rate = LEARNING_RATE if answers.tokens else 1
            answers.tokens += rate * (usage.output_tokens - answers.tokens)

    def guess(self, answer_bytes: int) -> None:
        """For a call that was made, and whose usage nobody has reported. Only budgets are charged the guess."""
        if self._hold:
            usage = Usage(input_tokens=self._prompt_tokens, output_tokens=ceil(answer_bytes / BYTES_A_TOKEN))
            self._used = [self._charge(usage, None)]
            self._is_lost = self._scope.tree.journal.is_given_up

    def _estimate(self) -> Estimate:
        prompt = self._prompt_tokens
        usual = ceil(self._answers().tokens)
        if kind_of(self._component or "") == "embedding_provider":
            longest = 0
        else:
            longest = getattr(self._provider, "max_tokens", None) or max(LONG_ANSWER, 2 * usual)
        return Estimate(self._use(max(prompt, 1), usual), self._use(ceil(prompt * PROMPT_MARGIN), longest))

    def _use(self, input_tokens: int, output_tokens: int) -> Use:
        """Pricing is slow, so it is done only for a budget in dollars."""
        cost = None
        if self._counts_dollars:
            usage = Usage(input_tokens=input_tokens, output_tokens=output_tokens)
            cost = cost_of(self._provider, self._model, usage, self._scope.tree.journal.now(), configured=self._model)
        return Use(input_tokens + output_tokens, cost)

    def _answers(self) -> _Answers:
        return self._scope.tree.extensions.derived((_Answers, self._component), _Answers)

    def _charge(self, usage: Usage, model: str | None) -> Charge:
        model = model or self._model
        name = model or getattr(self._provider, "model", None) or (self._component and name_of(self._component))
        now = self._scope.tree.journal.now()
        cost = cost_of(self._provider, model, usage, now, configured=self._model)
        return _charge(now, name and str(name), usage, cost)


def add_unreserved(scope: Scope, usage: Usage, model: str | None, *, configured: str | None = None) -> None:
    """For tokens that users' code reports once they are used. See `cost_of` for the two names."""
    if usage != NO_USAGE:
        now = scope.tree.journal.now()
        charge = _charge(now, model, usage, cost_of(None, model, usage, now, configured=configured))
        scope.spend(usage, charge)
        scope.tree.unreserved.append(charge)


def _charge(time: datetime, model: str | None, usage: Usage, cost: float | None) -> Charge:
    day = time.date().isoformat()
    return Charge(day, model, usage.input_tokens, usage.output_tokens, cost or 0.0, is_priced=cost is not None)
