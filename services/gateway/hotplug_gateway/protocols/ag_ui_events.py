"""A run's events, retold as AG-UI's."""

from collections.abc import Callable

from hotplug.extensions.secrets import MASK
from hotplug.types.base import Json, as_text, encode
from hotplug.types.errors import ErrorInfo
from hotplug.types.events import Event
from hotplug.types.runs import Interrupt, RunInfo
from hotplug_gateway.protocols.answers import is_own


def run_error(error: ErrorInfo) -> Json:
    return {"type": "RUN_ERROR", **error.brief()}


class AgUiTranslator:
    def __init__(
        self, put: Callable[[Json], None], ids: dict[str, str], history: list[dict[str, Json]], live: bool
    ) -> None:
        """`ids` name the client's thread and run. Unless `live`, the run's output is the only text."""
        self._put = put
        self._ids = ids
        self._live = live
        self._messages = history
        """As the client has them, apart from the one being written."""
        self._writing: str | None = None
        self._told = live
        """Whether the client has the text of the latest model call, which in the end is the answer."""
        self._steps: set[str] = set()
        self._pending = {call["id"] for message in history for call in message.get("toolCalls") or ()}
        """Calls that the client knows of, and has no result for."""
        self._pending -= {message.get("toolCallId") for message in history}

    def _emit(self, type: str, **fields: Json) -> None:
        self._put({"type": type, **{name: value for name, value in fields.items() if value is not None}})

    def start(self) -> None:
        self._emit("RUN_STARTED", **self._ids)

    def add(self, event: Event) -> None:
        payload = event.payload
        if event.kind in ("tool.completed", "tool.failed") and payload.get("call_id") in self._pending:
            self._result(event)
        if not is_own(event):
            return
        match event.kind, payload:  # A redactor may have taken or masked any field.
            case "model.delta", {"call_id": call_id, "text": str(text)} if self._live:
                self._write(call_id, text)
            case "model.failed" | "model.started", _:
                self._retract()
            case "model.completed", _:
                self._complete(event)
            case "tool.started", {"call_id": call_id, "name": name}:
                self._introduce(call_id, name, payload.get("arguments"))
            case "graph.node_started", {"node": node} if node not in self._steps:
                self._steps.add(node)
                self._emit("STEP_STARTED", stepName=node)
            case "graph.node_completed" | "graph.node_failed", {"node": node}:
                self._finish_steps({node})

    def end(self, info: RunInfo) -> None:
        self._retract()
        self._finish_steps(self._steps)
        if info.status == "failed" and info.error:
            self.fail(info.error)
        elif info.status == "interrupted":
            interrupts = [self._interrupt(info, each) for each in info.interrupts]
            self._emit("RUN_FINISHED", **self._ids, outcome={"type": "interrupt", "interrupts": interrupts})
        elif info.status == "cancelled":
            self._emit("RUN_FINISHED", **self._ids, outcome={"type": "cancelled"})
        else:
            if not self._told and info.output is not None:
                self._message(info.run_id, as_text(info.output), [])
            self._emit("RUN_FINISHED", **self._ids, outcome={"type": "success"}, result=info.output)

    def fail(self, error: ErrorInfo) -> None:
        self._put(run_error(error))

    def _write(self, message_id: str, text: str) -> None:
        if text and self._writing is None:
            self._writing = message_id
            self._emit("TEXT_MESSAGE_START", messageId=message_id, role="assistant")
        if text:
            self._emit("TEXT_MESSAGE_CONTENT", messageId=message_id, delta=text)

    def _stop_writing(self) -> bool:
        written, self._writing = self._writing, None
        if written:
            self._emit("TEXT_MESSAGE_END", messageId=written)
        return written is not None

    def _retract(self) -> None:
        """The text of a call that never completed does not count, and a snapshot without it takes it back."""
        if self._stop_writing():
            self._emit("MESSAGES_SNAPSHOT", messages=self._messages)

    def _complete(self, event: Event) -> None:
        payload = event.payload
        text = payload.get("text") if self._live else None
        self._told = text is not None or self._writing is not None
        calls = [
            each for each in payload.get("tool_calls") or () if isinstance(each, dict) and {"id", "name"} <= each.keys()
        ]
        self._message(self._writing or payload.get("call_id", event.id), text or "", calls)

    def _message(self, message_id: str, text: str, calls: list[dict[str, Json]]) -> None:
        """Completes an assistant's message, whose text may have been written already."""
        if self._writing is None:
            self._write(message_id, text)
        self._stop_writing()
        if text or calls:
            made = [self._call(message_id, call["id"], call["name"], call.get("arguments")) for call in calls]
            self._messages.append({"id": message_id, "role": "assistant", "content": text, "toolCalls": made})

    def _call(self, message_id: str, call_id: str, name: str, arguments: Json) -> dict[str, Json]:
        written = encode(arguments).decode()
        self._pending.add(call_id)
        self._emit("TOOL_CALL_START", toolCallId=call_id, toolCallName=name, parentMessageId=message_id)
        self._emit("TOOL_CALL_ARGS", toolCallId=call_id, delta=written)
        self._emit("TOOL_CALL_END", toolCallId=call_id)
        return {"id": call_id, "type": "function", "function": {"name": name, "arguments": written}}

    def _introduce(self, call_id: str, name: str, arguments: Json) -> None:
        """A call that no message has shown: a graph's, or one that a child needs approved."""
        if call_id not in self._pending:
            self._message(f"call-{call_id}", "", [{"id": call_id, "name": name, "arguments": arguments}])

    def _result(self, event: Event) -> None:
        call_id, error = event.payload["call_id"], event.payload.get("error")
        content = as_text({"error": error} if error else event.payload.get("output", MASK))
        self._pending.discard(call_id)
        self._emit("TOOL_CALL_RESULT", messageId=event.id, toolCallId=call_id, content=content, role="tool")
        self._messages.append({"id": event.id, "role": "tool", "toolCallId": call_id, "content": content})

    def _finish_steps(self, names: set[str]) -> None:
        for name in sorted(names & self._steps):
            self._steps.remove(name)
            self._emit("STEP_FINISHED", stepName=name)

    def _interrupt(self, info: RunInfo, interrupt: Interrupt) -> dict[str, Json]:
        payload = interrupt.payload
        told = {"id": f"{info.run_id}.{info.attempt}.{interrupt.id}", "metadata": {"payload": payload}}
        told |= {"responseSchema": interrupt.answer_schema} if interrupt.answer_schema else {}
        if not interrupt.is_approval:
            return told | {"reason": "input_required", "message": as_text(payload)}
        self._introduce(payload["call_id"], payload["tool"], payload.get("arguments"))
        return told | {"reason": "tool_call", "message": f"Run {payload['tool']}?", "toolCallId": payload["call_id"]}
