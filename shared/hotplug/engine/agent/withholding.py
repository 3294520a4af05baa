"""Keeps what a provider has rejected out of later requests, so that one bad input does not break its thread.

The stored history never changes. A mark names a piece of it, and the model is shown a note in place of that piece.
"""

from collections.abc import Iterable, Iterator, Sequence, Set
from datetime import datetime
from hashlib import blake2b
from typing import TypeAlias

from hotplug.engine.ctx.context import RunContext
from hotplug.engine.scope import Scope
from hotplug.engine.threads.history import adds_turn, is_paused
from hotplug.types.base import encode
from hotplug.types.errors import (
    ContextOverflow,
    FilteredAnswer,
    IncompleteAnswer,
    ProviderDenied,
    ProviderError,
    ProviderUnavailable,
    Refused,
)
from hotplug.types.messages import ImagePart, Message, Part, TextPart, Turn

Mark: TypeAlias = str
"""Names a whole turn (its `turn_key`), the messages at its end that got no answer, or one picture or file in it."""

MARKS_PREFIX = "hotplug.withheld.v1."
"""Starts the keys in a thread's session data that hold marks."""
MESSAGE_NOTE = "[This message is left out, because it was refused.]"
ATTACHMENT_NOTE = "[A picture or file is left out here, because it could not be read.]"


def turn_key(run_id: str, began: datetime | None) -> str:
    return f"{run_id}@{began.timestamp() if began else ''}"


def turn_of_mark(mark: Mark) -> str:
    return mark.partition("/")[0]


def unanswered_mark(turn: str) -> Mark:
    return f"{turn}/unanswered"


def _attachment_mark(turn: str, message: int, part: int) -> Mark:
    return f"{turn}/{message}.{part}"


def is_rejection(error: ProviderError) -> bool:
    """Whether the error is one that neither waiting nor a summary would mend."""
    return not isinstance(error, ProviderUnavailable | ContextOverflow)


def is_refusal(error: ProviderError) -> bool:
    """Whether the model or a filter objected to what was said."""
    return isinstance(error, Refused | FilteredAnswer)


def shown(turn: str, messages: Sequence[Message], marks: Set[Mark]) -> Sequence[Message]:
    """A turn's messages, with a note in place of each piece that is marked."""
    if not marks:
        return messages
    if turn in marks:
        return [Message(role="user", content=MESSAGE_NOTE)]
    result = list(messages)
    for index, position, _ in _attachments(messages):
        if _attachment_mark(turn, index, position) in marks:
            parts = list(result[index].content)
            parts[position] = TextPart(text=ATTACHMENT_NOTE)
            result[index] = result[index].replace(content=parts)
    if unanswered_mark(turn) in marks:
        for index in range(_answered_count(messages), len(messages)):
            result[index] = result[index].replace(content=MESSAGE_NOTE)
    return result


def _attachments(messages: Sequence[Message]) -> Iterator[tuple[int, int, Part]]:
    """Each picture and file, after the index of its message and its position there."""
    for index, message in enumerate(messages):
        if not isinstance(message.content, str):
            for position, part in enumerate(message.content):
                if not isinstance(part, TextPart):
                    yield index, position, part


def _answered_count(messages: Sequence[Message]) -> int:
    """How many messages there are up to and including the model's last."""
    count = len(messages)
    while count and messages[count - 1].role != "assistant":
        count -= 1
    return count


class Suspects:
    """The pieces of a thread that can make a provider reject a request. Each list has the oldest first.

    They are the turns that got no answer, and pictures and files, which can expire or not suit another model.
    """

    def __init__(self, turns: Iterable[Turn]) -> None:
        self._unanswered_attachments: list[Mark] = []
        self._addresses: dict[Mark, str] = {}
        self._other_attachments: list[Mark] = []
        self._unanswered_ends: list[Mark] = []
        self._unanswered_turns: list[Mark] = []
        for turn in turns:
            key = turn_key(turn.run_id, turn.began)
            answered_count = _answered_count(turn.messages)
            answered = answered_count == len(turn.messages) or is_paused(turn)
            self.add_attachments(key, turn.messages, answered=answered)
            if not answered:
                self._unanswered_ends.append(unanswered_mark(key))
                if answered_count:  # Otherwise its end is the whole of it.
                    self._unanswered_turns.append(key)

    def add_attachments(self, turn: str, messages: Sequence[Message], *, answered: bool) -> None:
        for index, position, part in _attachments(messages):
            mark = _attachment_mark(turn, index, position)
            if not answered:
                self._unanswered_attachments.append(mark)
            elif isinstance(part, ImagePart) and not part.image_url.url.startswith("data:"):
                self._addresses[mark] = part.image_url.url
            else:
                self._other_attachments.append(mark)

    def exist(self) -> bool:
        return bool(self._unanswered_ends or self._addresses or self._other_attachments)

    def evident(self, error: ProviderError) -> list[Mark]:
        """Those to withhold after `error` where the request cannot be tried again with less."""
        if is_refusal(error):
            return self._unanswered_ends
        if is_rejection(error) and not isinstance(error, ProviderDenied | IncompleteAnswer):
            return self._unanswered_attachments
        return []

    def ranked(self, error: ProviderError, withheld: Set[Mark]) -> list[list[Mark]]:
        """Those that may have caused `error` and are still shown, in groups, the likeliest group first."""
        if is_refusal(error):
            groups = [self._unanswered_ends[::-1], self._unanswered_turns[::-1]]
        elif isinstance(error, ProviderDenied | IncompleteAnswer):
            groups = []
        else:
            named = [mark for mark, address in self._addresses.items() if address in error.message]
            groups = [
                named,
                self._unanswered_attachments[::-1],
                list(self._addresses),
                self._other_attachments,
                self._unanswered_ends[::-1],
                self._unanswered_turns[::-1],
            ]
        still_shown = [[mark for mark in group if mark not in withheld] for group in groups]
        return [group for group in still_shown if group]


def _marks_key(provider: str | None, fingerprint: object) -> str:
    return MARKS_PREFIX + blake2b(encode([provider, fingerprint]), digest_size=8).hexdigest()


CODE_MARKS_KEY = _marks_key(None, None)
"""Holds the marks that agents in code have left."""


class MarkStore:
    """A thread's marks for one provider, in its session data. Another model may take what this one would not."""

    def __init__(self, scope: Scope, provider: str | None) -> None:
        """With no provider, these are the marks that agents in code have left."""
        self._scope = scope
        self._provider = provider

    async def read(self) -> frozenset[Mark]:
        return frozenset(await RunContext(self._scope).session.get(self._key(), ()))

    async def add(self, marks: Iterable[Mark]) -> None:
        """Does nothing for a run that adds no turn to a thread."""
        if adds_turn(self._scope):
            await RunContext(self._scope).session.set(self._key(), sorted({*await self.read(), *marks}))

    def _key(self) -> str:
        extensions = self._scope.tree.extensions
        provider = extensions.get(self._provider) if self._provider and extensions.chat_providers else None
        return _marks_key(self._provider, getattr(provider, "fingerprint", None))
