"""A run's events, retold as the chunks of the Vercel AI SDK's UI message stream."""

from collections.abc import Callable, Sequence

from hotplug.types.base import Json, as_text
from hotplug.types.errors import Denied, ErrorInfo
from hotplug.types.messages import ToolCall
from hotplug.types.runs import Interrupt, RunInfo
from hotplug_gateway.protocols.chat_events import Channel, ChatTranslator, call_of
from hotplug_gateway.protocols.chats import InterruptRef
from hotplug_gateway.protocols.ui_messages import UiPart

QUESTION_TOOL = "ask"
"""The protocol has no questions, so one is shown as a call of this tool, which the page answers."""


def error_chunk(error: ErrorInfo) -> Json:
    return {"type": "error", "errorText": f"{error.code}: {error.message}"}


class UiStreamTranslator(ChatTranslator):
    """Writes one assistant's message, or the rest of one that paused.

    Each call is first shown as `providerExecuted`, which the page leaves alone. One that the run then waits for is
    shown again without that. So a page never runs a call that was refused, or that was answered before a reload.
    """

    def __init__(self, put: Callable[[Json], None], parts: Sequence[UiPart], *, live: bool) -> None:
        """`parts` are what the client has of the message."""
        pending = [part.tool_call_id for part in parts if part.tool_call_id and not part.has_result]
        super().__init__(put, pending, live=live)
        self._with_page = {part.tool_call_id for part in parts if part.interrupt}
        """The calls that the page has been asked to answer."""
        self._in_step = False
        self._has_new_step = False

    def start(self, run_id: str) -> None:
        self._emit("start", messageId=run_id)

    def end(self, run: RunInfo) -> None:
        if run.status == "interrupted":
            self._pause(run)
            self._emit("finish", finishReason="tool-calls")
            return
        if not self._has_new_step:  # Or else the page would take its answers for unsent, and send them again.
            self._start_step()
            self._finish_step()
        if run.status == "completed":
            self._emit("finish", finishReason="stop")
        elif run.status == "failed" and run.error:
            self.fail(run.error)
        else:
            self._emit("abort")

    def fail(self, error: ErrorInfo) -> None:
        self._put(error_chunk(error))

    def _pause(self, run: RunInfo) -> None:
        """The page's tools come first, since the client looks for a call in the latest step only."""
        for interrupt in sorted(run.interrupts, key=lambda each: not each.is_tool_call):
            ref = str(InterruptRef.of(run, interrupt))
            call = _call_for(interrupt)
            if call.id in self._with_page:
                continue
            self._introduce(call)
            if interrupt.is_approval:
                self._emit("tool-approval-request", approvalId=ref, toolCallId=call.id)
            else:
                self._call(call, providerExecuted=False, providerMetadata={"hotplug": {"interrupt": ref}})

    def _start_step(self) -> None:
        if not self._in_step:
            self._in_step = self._has_new_step = True
            self._emit("start-step")

    def _finish_step(self) -> None:
        self._in_step = False
        self._emit("finish-step")

    def _begin(self, channel: Channel, id: str) -> None:
        self._start_step()
        self._emit(f"{channel}-start", id=id)

    def _append(self, channel: Channel, id: str, text: str) -> None:
        self._put({"type": f"{channel}-delta", "id": id, "delta": text})

    def _end(self, channel: Channel, id: str, *, counts: bool) -> None:
        self._emit(f"{channel}-end", id=id, providerMetadata=None if counts else {"hotplug": {"discarded": True}})

    def _taken_back(self) -> None:
        """The protocol cannot remove text. It was marked as it ended."""
        self._finish_step()

    def _message(self, id: str, text: str, calls: list[ToolCall]) -> None:
        self._start_step()
        for call in calls:
            self._call(call, providerExecuted=True)
        self._finish_step()

    def _call(self, call: ToolCall, **fields: Json) -> None:
        chunk = {"type": "tool-input-available", "toolCallId": call.id, "toolName": call.name, "input": call.arguments}
        self._put(chunk | fields)

    def _progress(self, call_id: str, progress: dict[str, Json]) -> None:
        self._emit("data-progress", id=call_id, data=progress)

    def _result(self, id: str, call_id: str, output: Json, error: Json) -> None:
        match error:
            case None:
                self._put({"type": "tool-output-available", "toolCallId": call_id, "output": output})
            case {"code": Denied.code}:
                self._emit("tool-output-denied", toolCallId=call_id)
            case {"message": message} | message:
                self._emit("tool-output-error", toolCallId=call_id, errorText=as_text(message))

    def _node(self, name: str, status: str) -> None:
        self._emit("data-node", id=name, data={"name": name, "status": status})


def _call_for(interrupt: Interrupt) -> ToolCall:
    if interrupt.is_approval or interrupt.is_tool_call:
        return call_of(interrupt.payload)
    arguments = {"question": interrupt.payload, "schema": interrupt.answer_schema}
    return ToolCall(id=interrupt.id, name=QUESTION_TOOL, arguments=arguments)
