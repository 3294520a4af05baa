"""The request of the Vercel AI SDK's `useChat`, and its messages to and from a thread's."""

import mimetypes
from contextlib import suppress
from itertools import groupby
from typing import Literal

from hotplug.types.base import Json, as_text, decode
from hotplug.types.ids import ThreadId
from hotplug.types.messages import ImagePart, Message, Part, TextPart, ToolCall, split_data_url
from hotplug_gateway.protocols.chats import CamelRecord, InterruptRef, attachment, user_message_id


class UiApproval(CamelRecord):
    """A request for approval, with the user's answer once there is one."""

    id: str
    approved: bool | None = None
    reason: str | None = None


class UiPart(CamelRecord):
    """One of the SDK's kinds of part. Each uses only some of these fields."""

    type: str
    text: str = ""
    url: str = ""
    media_type: str = ""
    filename: str | None = None
    tool_call_id: str | None = None
    tool_name: str | None = None
    state: str | None = None
    input: Json = None
    output: Json = None
    error_text: str | None = None
    approval: UiApproval | None = None
    call_provider_metadata: dict[str, dict[str, Json]] | None = None

    @property
    def has_result(self) -> bool:
        return self.state in ("output-available", "output-error", "output-denied")

    @property
    def result(self) -> Json:
        if self.state == "output-available":
            return self.output
        return {"error": self.error_text or "The call failed or was denied."}

    @property
    def interrupt(self) -> str | None:
        """For a call that the page is to answer, the interrupt that waits for the result."""
        named = (self.call_provider_metadata or {}).get("hotplug", {}).get("interrupt")
        return named if isinstance(named, str) else None


class UiMessage(CamelRecord):
    """One message of the conversation that the page keeps."""

    id: str
    role: Literal["system", "user", "assistant"]
    parts: list[UiPart]

    def as_input(self) -> list[dict[str, Json]]:
        """An assistant's message is a whole turn, with a step for each model call."""
        if self.role != "assistant":
            return [{"role": self.role, "content": self.content()}]
        messages: list[dict[str, Json]] = []
        for _, group in groupby(self.parts, key=lambda part: part.type == "step-start"):
            step = list(group)
            text = "".join(part.text for part in step if part.type == "text")
            called = [part for part in step if part.tool_call_id and part.has_result]
            if text or called:
                messages.append({"role": "assistant", "content": text, "tool_calls": list(map(_call, called))})
            for part in called:
                messages.append({"role": "tool", "tool_call_id": part.tool_call_id, "content": as_text(part.result)})
        return messages

    def content(self) -> str | list[dict[str, Json]]:
        """The text and the files. Other parts, such as `data-*`, are for the page alone."""
        parts: list[dict[str, Json]] = []
        for part in self.parts:
            if part.type == "text":
                parts.append({"type": "text", "text": part.text})
            elif part.type == "file":
                parts.append(attachment(part.url, is_image=part.media_type.startswith("image"), filename=part.filename))
        if len(parts) == 1 and parts[0]["type"] == "text":
            return str(parts[0]["text"])
        return parts

    def answers(self) -> dict[InterruptRef, Json]:
        """What the user has approved or denied, and what the page's tools have given."""
        answers: dict[InterruptRef, Json] = {}
        for part in self.parts:
            if part.state == "approval-responded" and part.approval:
                answer = part.approval.model_dump(include={"approved", "reason"}, exclude_none=True)
                answers[InterruptRef.parse(part.approval.id)] = answer
            elif part.interrupt and part.has_result:
                answers[InterruptRef.parse(part.interrupt)] = part.result
        return answers


def _call(part: UiPart) -> dict[str, Json]:
    name = part.tool_name or part.type.removeprefix("tool-")
    return {"id": part.tool_call_id, "name": name, "arguments": part.input or {}}


class UiTool(CamelRecord):
    """A tool that the page runs."""

    description: str = ""
    parameters: dict[str, Json] | None = None


class ChatBody(CamelRecord):
    """Any other field goes to the run's context."""

    id: ThreadId
    messages: list[UiMessage]
    trigger: str | None = None
    message_id: str | None = None
    tools: dict[str, UiTool] | None = None
    """Tools that the page runs, by name."""
    system: str | None = None
    """Follows the agent's own instructions."""
    input: Json = None
    """A graph's input, in place of the last message."""


def shown_turn(run_id: str, messages: list[Message]) -> list[dict[str, Json]]:
    """A turn as `useChat` keeps it: the user's message, and one from the assistant that has the run's id."""
    spoken = [message for message in messages if message.role != "system"]
    results = {message.tool_call_id: message for message in spoken if message.role == "tool"}
    shown: list[dict[str, Json]] = []
    for is_users, group in groupby(spoken, key=lambda message: message.role == "user"):
        if is_users:
            shown += [{"role": "user", "parts": list(map(_shown_part, message.parts))} for message in group]
        else:
            steps = [_shown_step(message, results) for message in group if message.role == "assistant"]
            shown.append({"role": "assistant", "parts": [part for step in steps for part in step]})
    for index, message in enumerate(shown):
        message["id"] = f"{run_id}.m{index}"
    if questions := [message for message in shown if message["role"] == "user"]:
        questions[-1]["id"] = user_message_id(run_id)
    if shown and shown[-1]["role"] == "assistant":
        shown[-1]["id"] = run_id
    return shown


def _shown_step(message: Message, results: dict[str | None, Message]) -> list[dict[str, Json]]:
    parts: list[dict[str, Json]] = [{"type": "step-start"}]
    if message.text:
        parts.append({"type": "text", "text": message.text, "state": "done"})
    return parts + [_shown_call(call, results[call.id]) for call in message.tool_calls]


def _shown_call(call: ToolCall, result: Message) -> dict[str, Json]:
    shown = {"type": f"tool-{call.name}", "toolCallId": call.id, "input": call.arguments, "providerExecuted": True}
    if result.is_error:
        return shown | {"state": "output-error", "errorText": result.text}
    output: Json = result.text
    with suppress(ValueError):  # A thread keeps an output as text, which for all but a string is JSON.
        output = decode(output)
    return shown | {"state": "output-available", "output": output}


def _shown_part(part: Part) -> dict[str, Json]:
    if isinstance(part, TextPart):
        return {"type": "text", "text": part.text}
    if isinstance(part, ImagePart):
        url = part.image_url.url
        media_type = split_data_url(url)[0] if url.startswith("data:") else mimetypes.guess_type(url)[0]
        return {"type": "file", "mediaType": media_type or "image/*", "url": url}
    shown = {"type": "file", "mediaType": part.file.media_type, "url": part.file.data_url}
    return shown | {"filename": part.file.filename} if part.file.filename else shown
