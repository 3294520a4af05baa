"""`type: stdout`: events for a person to read, one a line."""

import sys
from typing import Literal

from pydantic import PositiveInt

from hotplug.events.inbox import Delivery, Inbox
from hotplug.extensions.factories import BuildContext, Factory
from hotplug.types.base import Json, encode
from hotplug.types.events import DELTAS, Event


class StdoutSpec(Factory, Delivery):
    """Prints each event on the standard output of the process that makes it."""

    format: Literal["text", "json"] = "text"
    """A line for people to read, or the whole event."""
    width: PositiveInt = 120
    """In text, how many characters of each value are shown."""
    deltas: bool = False
    """Whether to print every token. `model.completed` has the whole text either way."""

    async def build(self, build_context: BuildContext) -> object:
        return await build_context.start(Inbox(build_context.component, self._print, self))

    def _print(self, event: Event) -> None:
        if self.deltas or event.kind not in DELTAS:
            sys.stdout.write(f"{event.encode().decode() if self.format == 'json' else self._line(event)}\n")
            sys.stdout.flush()

    def _line(self, event: Event) -> str:
        head = f"{event.time:%H:%M:%S}.{event.time.microsecond // 1000:03d} {event.run.run_id} {event.kind:<16}"
        fields = (f"{key}={self._shown(value)}" for key, value in event.payload.items() if value not in (None, [], {}))
        line = " ".join([head, event.component or "-", *fields])
        # What a model or a caller wrote must neither start a line nor drive the terminal.
        return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in line)

    def _shown(self, value: Json) -> str:
        text = encode(value).decode()
        return text if len(text) <= self.width else f"{text[: self.width]}…"
