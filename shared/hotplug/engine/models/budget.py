"""Token budgets. A model call counts against its own run's, and against that of each run above it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from hotplug.engine.journal import Journal
from hotplug.engine.scope import Scope
from hotplug.types.errors import LimitExceeded


class _Budget(NamedTuple):
    journal: Journal
    key: str
    tokens: int | None


_OPEN: ContextVar[tuple[_Budget, ...]] = ContextVar("budgets", default=())


def _budgets(scope: Scope) -> tuple[_Budget, ...]:
    """Until an agent opens a budget of its own, a scope has the policy of the root."""
    budgets, journal = _OPEN.get(), scope.tree.journal
    return budgets if budgets and budgets[0].journal is journal else (_Budget(journal, "", scope.policy.max_tokens),)


@contextmanager
def budgeted(scope: Scope, tokens: int | None) -> Iterator[None]:
    """Limits all that is used below `scope`. Enter it before the scope takes a policy of its own."""
    token = _OPEN.set((*_budgets(scope), _Budget(scope.tree.journal, scope.key, tokens)))
    try:
        yield
    finally:
        _OPEN.reset(token)


def check_budgets(scope: Scope) -> None:
    for journal, key, tokens in _budgets(scope):
        usage = journal.usage(key)
        if tokens and (used := usage.input_tokens + usage.output_tokens) >= tokens:
            raise LimitExceeded(
                f"The run has used {used:,} tokens, and max_tokens is {tokens:,}. Raise it under the agent's `limits`."
            )
