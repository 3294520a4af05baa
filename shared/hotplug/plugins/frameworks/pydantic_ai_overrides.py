"""Keeps what `Agent.override` has set up, since binding capabilities to an agent costs as much as a step does."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import Context, copy_context


class Overrides:
    """Enters overrides once, and puts them in force for any number of runs. They live in context variables."""

    def __init__(self, overrides: Iterable[AbstractContextManager[object]]) -> None:
        def enter() -> Context:
            with ExitStack() as stack:
                for override in overrides:
                    stack.enter_context(override)
                return copy_context()

        self._values = Context().run(enter)

    @contextmanager
    def in_force(self) -> Iterator[None]:
        tokens = [variable.set(value) for variable, value in self._values.items()]
        try:
            yield
        finally:
            for token in tokens:
                token.var.reset(token)
