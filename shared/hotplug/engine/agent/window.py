"""What a model is shown of a conversation: a summary of the oldest part, and the rest in full."""

from collections.abc import Sequence

from hotplug.engine.agent.summaries import Summariser, size_of
from hotplug.engine.agent.withholding import Mark, shown, turn_key
from hotplug.engine.threads.history import Summary, is_paused
from hotplug.types.base import Record
from hotplug.types.messages import Message, Turn

MAX_PAUSED = 20
"""How many paused turns under a summary are watched for their going on."""


class Compaction(Record):
    """Says all that is summarised, whatever was before, so that a replay can apply it to any window."""

    thread: Summary
    own: int
    """How many of this turn's messages are summarised as well."""
    text: str


class Window:
    """The messages of an agent's next request: its prompt, the thread's summary, earlier turns and this turn."""

    def __init__(
        self, prompt: list[Message], summary: Summary, turns: dict[int, Turn], input: list[Message], key: str
    ) -> None:
        self.key = key
        """The `turn_key` of this turn."""
        self.own = list(input)
        """This turn's messages. The agent adds to them."""
        self.state = Compaction(thread=summary, own=0, text=summary.text)
        self.turns = turns
        """The earlier turns that the summary does not cover, by their place in the thread."""
        self.withheld: frozenset[Mark] = frozenset()
        """What the provider would not take. A note is shown in its place."""
        self._prompt = prompt
        self._input = input

    def messages(self) -> tuple[Message, ...]:
        text = self.state.text
        start = self.state.own
        summary = [Message(role="user", content=f"A summary of the conversation so far:\n{text}")] if text else []
        earlier = (message for turn in self.turns.values() for message in self._shown(turn))
        own = shown(self.key, self.own, self.withheld)
        pinned = [own[index] for index in self._pinned(start)]
        return (*self._prompt, *summary, *earlier, *pinned, *own[start:])

    def _shown(self, turn: Turn) -> Sequence[Message]:
        if not self.withheld:
            return turn.messages
        return shown(turn_key(turn.run_id, turn.began), turn.messages, self.withheld)

    def _pinned(self, end: int) -> list[int]:
        """The indexes below `end` of the messages that are always shown: the caller's instructions, and the task."""
        if not end:
            return []
        task = next((message for message in reversed(self._input) if message.role == "user"), None)
        return [index for index, message in enumerate(self._input[:end]) if message.role == "system" or message is task]

    def _hidden(self, end: int) -> int:
        """How many of this turn's messages are no longer shown once those before `end` are summarised."""
        return end - len(self._pinned(end))

    async def compacted(self, summariser: Summariser, keep: int, *, refused: bool) -> Compaction | None:
        """Summarises all but the newest `keep` bytes or so. None if there is nothing more to summarise.

        The newest round goes only when the provider has `refused` the request, and nothing else is left.
        """
        rounds = _rounds(self.own[self.state.own :])
        groups = [*map(self._shown, self.turns.values()), *rounds]
        older = max(0, len(groups) - 1)
        # How many groups to summarise. The first of these that leaves anything out is taken.
        choices = [min(older, len(groups) - _newest(groups, keep)), older]
        if refused:
            choices.append(len(groups))
        for end in choices:
            places = list(self.turns)[:end]
            folded = rounds[: max(0, end - len(self.turns))]
            own = self.state.own + sum(map(len, folded))
            if places or self._hidden(own) > self._hidden(self.state.own):
                thread = await self._extended(summariser, places)
                text = await summariser.fold(self.state.text if self.state.own else thread.text, folded)
                return Compaction(thread=thread, own=own, text=text)
        return None

    async def _extended(self, summariser: Summariser, places: list[int]) -> Summary:
        summary = self.state.thread
        if not places:
            return summary
        paused = [place for place in summary.paused if place not in places]
        paused += [place for place in places if is_paused(self.turns[place])]
        text = await summariser.fold(summary.text, (self._shown(self.turns[place]) for place in places))
        return Summary(text=text, turns=max(summary.turns, places[-1] + 1), paused=tuple(paused[-MAX_PAUSED:]))

    def apply(self, compaction: Compaction) -> None:
        covered = compaction.thread
        summary = self.state.thread
        if covered.turns < summary.turns:  # A replay, and the stored summary is already the later one.
            return
        self.state = compaction
        self.turns = {
            place: turn
            for place, turn in self.turns.items()
            if place >= covered.turns or (place in covered.paused and not is_paused(turn))
        }


def _rounds(messages: Sequence[Message]) -> list[list[Message]]:
    """Each message with the results of its calls, from which it is never parted."""
    rounds: list[list[Message]] = []
    for message in messages:
        if message.role != "tool":
            rounds.append([])
        rounds[-1].append(message)
    return rounds


def _newest(groups: Sequence[Sequence[Message]], room: int) -> int:
    """How many of the last groups fit."""
    for fitting, group in enumerate(reversed(groups)):
        if (room := room - size_of(group)) < 0:
            return fitting
    return len(groups)
