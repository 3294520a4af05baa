"""What a chat front end is told of a run. Each protocol supplies only the words."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Literal, TypeAlias

from hotplug.extensions.secrets import MASK
from hotplug.types.base import Json, as_text
from hotplug.types.errors import Cancelled, ErrorInfo
from hotplug.types.events import DELTAS, Event
from hotplug.types.messages import ToolCall
from hotplug.types.runs import RunInfo
from hotplug_gateway.protocols.answers import is_own

Channel: TypeAlias = Literal["text", "reasoning"]


class ChatTranslator(ABC):
    """Turns a run's events into messages, tool calls and results, in an order that clients accept.

    It sees to it that whatever is opened is closed, that a result follows its call, and that the answer is told
    whatever a redactor has taken from the events.
    """

    def __init__(self, put: Callable[[Json], None], pending: Iterable[str], *, live: bool) -> None:
        """`pending` are the calls that the client has no result for. Unless `live`, the output is the only text."""
        self._put = put
        self._pending = set(pending)
        self._live = live
        self._open: tuple[Channel, str] | None = None
        """What is being written, and its id."""
        self._written: list[str] = []
        """The text of the present model call."""
        self._told = live
        """Whether the client has the text of the latest model call, which in the end is the answer."""

    def add(self, event: Event) -> None:
        payload = event.payload
        if event.kind in DELTAS:
            self._add_delta(event)
            return
        if event.kind.startswith("tool.") and payload.get("call_id") in self._pending:
            self._add_to_call(event)
        if not is_own(event):
            return
        match event.kind, payload:  # A redactor may have taken or masked any field.
            case "model.started", _:
                self._take_back()
            case "model.failed", {"error": dict(error)} if error.get("code") != Cancelled.code:
                self._take_back()
            case "model.completed", _:
                self._complete(event)
            case "tool.started", {"call_id": call_id, "name": name}:
                self._introduce(ToolCall(id=call_id, name=name, arguments=payload.get("arguments")))
            case "graph.node_started", {"node": node}:
                self._node(node, "running")
            case "graph.node_completed" | "graph.node_failed", {"node": node}:
                self._node(node, event.kind.removeprefix("graph.node_"))

    def wind_up(self, run: RunInfo) -> None:
        """Takes the record of a run that has stopped. Text that a cancel cut short stays, as it does in the thread."""
        if run.status == "cancelled":
            self._finish_message(run.run_id, [])
        self._take_back()
        if run.status == "completed" and not self._told and run.output is not None:
            self._write("text", f"{run.run_id}.output", as_text(run.output))
            self._finish_message(run.run_id, [])

    def _add_delta(self, event: Event) -> None:
        """Apart from `add`, since there is one for each token, and matching a pattern is slow."""
        call_id = event.payload.get("call_id")
        text = event.payload.get("text")
        if self._live and is_own(event) and call_id is not None and isinstance(text, str):
            self._write("text" if event.kind == "model.delta" else "reasoning", call_id, text)

    def _add_to_call(self, event: Event) -> None:
        call_id = event.payload["call_id"]
        if event.kind == "tool.progress":
            self._progress(call_id, event.payload)
        elif event.kind in ("tool.completed", "tool.failed"):
            self._pending.remove(call_id)
            self._result(event.id, call_id, event.payload.get("output", MASK), event.payload.get("error"))

    def _write(self, channel: Channel, id: str, text: str) -> None:
        if not text:
            return
        if self._open != (channel, id):
            self._close()
            self._open = channel, id
            self._begin(channel, id)
        if channel == "text":
            self._written.append(text)
        self._append(channel, id, text)

    def _close(self, *, counts: bool = True) -> None:
        if self._open:
            self._end(*self._open, counts=counts)
            self._open = None

    def _take_back(self) -> None:
        """The text of a model call that never completed does not count."""
        self._close(counts=False)
        if self._written:
            self._written = []
            self._taken_back()

    def _complete(self, event: Event) -> None:
        payload = event.payload
        message_id = payload.get("call_id", event.id)
        text = payload.get("text") if self._live else None
        self._told = text is not None or bool(self._written)
        if not self._written:
            self._write("text", message_id, text or "")
        calls = [
            ToolCall(id=call["id"], name=call["name"], arguments=call.get("arguments"))
            for call in payload.get("tool_calls") or ()
            if isinstance(call, dict) and {"id", "name"} <= call.keys()
        ]
        self._finish_message(message_id, calls)

    def _introduce(self, call: ToolCall) -> None:
        """Shows a call that no message has shown: a graph's, or one that a child needs approved."""
        if call.id not in self._pending:
            self._finish_message(f"call-{call.id}", [call])

    def _finish_message(self, message_id: str, calls: list[ToolCall]) -> None:
        if self._open and self._written:
            message_id = self._open[1]
        self._close()
        text, self._written = "".join(self._written), []
        self._pending.update(call.id for call in calls)
        if text or calls:
            self._message(message_id, text, calls)

    def _emit(self, type: str, **fields: Json) -> None:
        self._put({"type": type, **{name: value for name, value in fields.items() if value is not None}})

    @abstractmethod
    def fail(self, error: ErrorInfo) -> None:
        """Ends the stream with an error."""

    @abstractmethod
    def _begin(self, channel: Channel, id: str) -> None: ...

    @abstractmethod
    def _append(self, channel: Channel, id: str, text: str) -> None: ...

    @abstractmethod
    def _end(self, channel: Channel, id: str, *, counts: bool) -> None: ...

    @abstractmethod
    def _taken_back(self) -> None:
        """The text since the last whole message does not count."""

    @abstractmethod
    def _message(self, id: str, text: str, calls: list[ToolCall]) -> None:
        """An assistant's message is whole. The client has its text already, but not its calls."""

    @abstractmethod
    def _progress(self, call_id: str, progress: dict[str, Json]) -> None: ...

    @abstractmethod
    def _result(self, id: str, call_id: str, output: Json, error: Json) -> None: ...

    @abstractmethod
    def _node(self, name: str, status: str) -> None:
        """A graph's node is `running`, `completed` or `failed`."""


def call_of(question: dict[str, Json]) -> ToolCall:
    """The call that an interrupt is about, from its payload."""
    return ToolCall(id=question["call_id"], name=question["tool"], arguments=question.get("arguments"))
