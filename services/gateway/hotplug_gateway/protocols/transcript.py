"""An agent's words, for a stream that can only append."""

from collections.abc import Callable

from hotplug.types.errors import IncompleteAnswer
from hotplug.types.events import Event
from hotplug_gateway.settings import PREFIX


class Transcript:
    """A model call's text is passed on as it comes. If the call is tried again, only what goes beyond that follows.

    A try that says something else cannot be joined to what was sent, and that is an error.
    """

    def __init__(self, run_id: str, write: Callable[[str], None]) -> None:
        self._run_id = run_id
        self._write = write
        self._sent: list[str] = []
        """Of the present call, over all of its tries."""
        self._repeating = False
        self._withheld = False
        """The call completed, but a redactor took its text or its tool calls, so it may or may not be the last."""
        self._gap = ""
        """What goes before the next text, to set it apart from an earlier call's."""
        self._shown: str | None = None
        """The last call's text as events show it, which is with secrets masked."""

    def add(self, event: Event) -> None:
        text = event.payload.get("text") or ""
        calls = event.payload.get("tool_calls", ())
        match event.kind:
            case "model.started":
                if self._withheld:
                    self._next_call()
                self._repeating = bool(self._sent)
            case "model.delta" if not self._repeating:
                self._send(text)
            case "model.completed" if "text" not in event.payload or not isinstance(calls, list | tuple):
                self._withheld = True
                self._shown = text
            case "model.completed" if calls:
                self._reach(text)
                self._next_call()
            case "model.completed":
                self._shown = text

    def end(self, answer: str) -> None:
        self._reach(self._shown if self._sent and self._shown else answer)

    def _next_call(self) -> None:
        if self._sent:
            self._gap = "\n\n"
        self._sent = []
        self._withheld = False

    def _reach(self, text: str) -> None:
        """Sends what the reader still lacks of a call's whole text."""
        sent = "".join(self._sent)
        if not text.startswith(sent):
            raise IncompleteAnswer(
                "The model call was tried again and gave another answer, so the text so far does not count. "
                f"The answer is at /runs/{self._run_id}. With {PREFIX}LIVE_TEXT=false this cannot happen."
            )
        self._send(text[len(sent) :])

    def _send(self, text: str) -> None:
        if text:
            self._write(self._gap + text)
            self._sent.append(text)
            self._gap = ""
