"""A run's events, retold as AG-UI's."""

from collections.abc import Callable

from hotplug.types.base import Json, as_text
from hotplug.types.errors import ErrorInfo
from hotplug.types.messages import ToolCall
from hotplug.types.runs import Interrupt, RunInfo
from hotplug_gateway.protocols.ag_ui_messages import RunAgentInput, shown_call
from hotplug_gateway.protocols.chat_events import Channel, ChatTranslator, call_of
from hotplug_gateway.protocols.chats import InterruptRef

LATEST_RUN = "hotplugRunId"
"""The key of the client's `state` that names the latest run it has seen. The client sends its state back each time."""


def run_error(error: ErrorInfo) -> Json:
    return {"type": "RUN_ERROR", **error.brief()}


class AgUiTranslator(ChatTranslator):
    """Writes the events of one AG-UI run."""

    def __init__(self, put: Callable[[Json], None], request: RunAgentInput, *, live: bool) -> None:
        pending = {call.id for message in request.messages for call in message.tool_calls or ()}
        pending -= {message.tool_call_id for message in request.messages}
        super().__init__(put, pending, live=live)
        self._request = request
        self._ids = {"threadId": request.thread_id, "runId": request.run_id}
        self._added: list[dict[str, Json]] = []
        """The whole messages that the client has got, after those of its request."""
        self._steps: set[str] = set()

    def start(self, latest_run_id: str | None) -> None:
        self._emit("RUN_STARTED", **self._ids)
        if latest_run_id and isinstance(self._request.state, dict):
            self._emit("STATE_DELTA", delta=[{"op": "add", "path": f"/{LATEST_RUN}", "value": latest_run_id}])

    def restore(self, messages: list[dict[str, Json]]) -> None:
        self._added = messages
        self._snapshot()

    def end(self, run: RunInfo | None) -> None:
        """Ends the stream with the run's outcome. A thread that was only restored has none."""
        for name in sorted(self._steps):
            self._node(name, "failed")
        if run is None:
            self._finish({"type": "success"})
        elif run.status == "failed" and run.error:
            self.fail(run.error)
        elif run.status == "cancelled":
            self._finish({"type": "cancelled"})
        elif run.status == "interrupted":
            self._finish(self._pause(run))
        else:
            self._finish({"type": "success"}, run.output)

    def fail(self, error: ErrorInfo) -> None:
        self._put(run_error(error))

    def _finish(self, outcome: dict[str, Json], result: Json = None) -> None:
        self._emit("RUN_FINISHED", **self._ids, outcome=outcome, result=result)

    def _pause(self, run: RunInfo) -> dict[str, Json]:
        """To AG-UI, a run that waits only for the front end's tools has completed."""
        for interrupt in run.interrupts:
            if interrupt.is_approval or interrupt.is_tool_call:
                self._introduce(call_of(interrupt.payload))
        interrupts = [_interrupt(run, each) for each in run.interrupts if not each.is_tool_call]
        if interrupts:
            return {"type": "interrupt", "interrupts": interrupts}
        return {"type": "success", "pendingToolCallIds": [each.payload["call_id"] for each in run.interrupts]}

    def _begin(self, channel: Channel, id: str) -> None:
        if channel == "text":
            self._emit("TEXT_MESSAGE_START", messageId=id, role="assistant")
        else:
            self._emit("REASONING_START", messageId=f"{id}.reasoning")
            self._emit("REASONING_MESSAGE_START", messageId=f"{id}.reasoning", role="reasoning")

    def _append(self, channel: Channel, id: str, text: str) -> None:
        if channel == "text":
            self._put({"type": "TEXT_MESSAGE_CONTENT", "messageId": id, "delta": text})
        else:
            self._put({"type": "REASONING_MESSAGE_CONTENT", "messageId": f"{id}.reasoning", "delta": text})

    def _end(self, channel: Channel, id: str, *, counts: bool) -> None:
        if channel == "text":
            self._emit("TEXT_MESSAGE_END", messageId=id)
        else:
            self._emit("REASONING_MESSAGE_END", messageId=f"{id}.reasoning")
            self._emit("REASONING_END", messageId=f"{id}.reasoning")

    def _taken_back(self) -> None:
        self._snapshot()

    def _snapshot(self) -> None:
        """It has no reasoning, so the client keeps what it has of that."""
        sent = [each for each in self._request.messages if each.role != "reasoning"]
        messages = [message.model_dump(by_alias=True, exclude_unset=True) for message in sent]
        self._emit("MESSAGES_SNAPSHOT", messages=messages + self._added)

    def _message(self, id: str, text: str, calls: list[ToolCall]) -> None:
        shown = [shown_call(call) for call in calls]
        for call in shown:
            function = call["function"]
            self._emit("TOOL_CALL_START", toolCallId=call["id"], toolCallName=function["name"], parentMessageId=id)
            self._emit("TOOL_CALL_ARGS", toolCallId=call["id"], delta=function["arguments"])
            self._emit("TOOL_CALL_END", toolCallId=call["id"])
        self._added.append({"id": id, "role": "assistant", "content": text, "toolCalls": shown})

    def _progress(self, call_id: str, progress: dict[str, Json]) -> None:
        self._emit("ACTIVITY_SNAPSHOT", messageId=f"progress-{call_id}", activityType="progress", content=progress)

    def _result(self, id: str, call_id: str, output: Json, error: Json) -> None:
        content = as_text({"error": error} if error else output)
        self._emit("TOOL_CALL_RESULT", messageId=id, toolCallId=call_id, content=content, role="tool")
        self._added.append({"id": id, "role": "tool", "toolCallId": call_id, "content": content})

    def _node(self, name: str, status: str) -> None:
        if status == "running" and name not in self._steps:
            self._steps.add(name)
            self._emit("STEP_STARTED", stepName=name)
        elif status != "running" and name in self._steps:
            self._steps.remove(name)
            self._emit("STEP_FINISHED", stepName=name)


def _interrupt(run: RunInfo, interrupt: Interrupt) -> dict[str, Json]:
    payload = interrupt.payload
    shown: dict[str, Json] = {"id": str(InterruptRef.of(run, interrupt)), "metadata": {"payload": payload}}
    if interrupt.answer_schema:
        shown["responseSchema"] = interrupt.answer_schema
    if interrupt.expires:
        shown["expiresAt"] = interrupt.expires.isoformat()
    if interrupt.is_approval:
        return shown | {"reason": "tool_call", "message": f"Run {payload['tool']}?", "toolCallId": payload["call_id"]}
    return shown | {"reason": "input_required", "message": as_text(payload)}
