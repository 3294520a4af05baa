"""The limit `max_tokens`. A model call counts against its own run's, and against that of each run above it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from hotplug.engine.journal import Journal
from hotplug.engine.scope import Scope
from hotplug.types.errors import LimitExceeded


class _TokenLimit(NamedTuple):
    """The most tokens that the steps below `key` may use together."""

    journal: Journal
    key: str
    tokens: int | None


_OPEN: ContextVar[tuple[_TokenLimit, ...]] = ContextVar("token_limits", default=())


def _limits_on(scope: Scope) -> tuple[_TokenLimit, ...]:
    """Until an agent sets a limit of its own, a scope has the policy of the root."""
    limits = _OPEN.get()
    journal = scope.tree.journal
    if limits and limits[0].journal is journal:  # A run that another has submitted inherits that one's context.
        return limits
    return (_TokenLimit(journal, "", scope.policy.max_tokens),)


@contextmanager
def limiting_tokens(scope: Scope, tokens: int | None) -> Iterator[None]:
    """Limits all that is used below `scope`. Enter it before the scope takes a policy of its own."""
    token = _OPEN.set((*_limits_on(scope), _TokenLimit(scope.tree.journal, scope.key, tokens)))
    try:
        yield
    finally:
        _OPEN.reset(token)


def check_token_limits(scope: Scope) -> None:
    for journal, key, tokens in _limits_on(scope):
        usage = journal.usage(key)
        if tokens and (used := usage.input_tokens + usage.output_tokens) >= tokens:
            raise LimitExceeded(
                f"The run has used {used:,} tokens, and max_tokens is {tokens:,}. Raise it under the agent's `limits`."
            )
