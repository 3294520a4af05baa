"""Notices a model that goes round in circles."""

from collections.abc import Sequence

from hotplug.types.base import encode
from hotplug.types.errors import LimitExceeded
from hotplug.types.messages import Message, ToolCall


class Repeats:
    """Ends a run whose model makes the same calls, with the same results, `most` rounds in a row."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._seen: set[int] = set()
        self._in_a_row = 0

    def check(self, calls: Sequence[ToolCall], results: Sequence[Message]) -> None:
        """Takes one round. It is a repeat if each of its calls was made before, with the same result."""
        made = {hash((call.name, _arguments(call), result.text)) for call, result in zip(calls, results, strict=True)}
        self._in_a_row = self._in_a_row + 1 if made <= self._seen else 0
        self._seen |= made
        if self._in_a_row >= self._most:
            names = ", ".join(sorted({call.name[:80] for call in calls}))
            raise LimitExceeded(
                f"The model is in a loop: it repeated the same calls ({names}) with the same results "
                f"max_repeats ({self._most}) times in a row. Look at why they do not help it, "
                "or raise that under the agent's `limits` if it polls on purpose."
            )


def _arguments(call: ToolCall) -> bytes:
    return encode(sorted(call.arguments.items()) if isinstance(call.arguments, dict) else call.arguments)
