"""AG-UI. Its thread is ours; its run ends at a pause, and the run that answers the pause goes on with ours."""

import re
from contextlib import aclosing
from itertools import takewhile
from typing import Literal

from fastapi import APIRouter, Request, Response
from pydantic import ConfigDict
from pydantic.alias_generators import to_camel

from hotplug.events.run import Run
from hotplug.types.base import Json, Record
from hotplug.types.errors import InvalidRequest, Unsupported
from hotplug.types.ids import RUN_ID, ThreadId, kind_of
from hotplug.types.parsing import read
from hotplug_gateway import ownership
from hotplug_gateway.callers import Caller
from hotplug_gateway.gateway import Gateway, run_headers
from hotplug_gateway.idempotency import keyed_id, within
from hotplug_gateway.ownership import Conversation, Users
from hotplug_gateway.problems import info_of
from hotplug_gateway.protocols.ag_ui_events import AgUiTranslator, run_error
from hotplug_gateway.protocols.answers import speaks_live
from hotplug_gateway.routing import STREAMED, body_of, needs
from hotplug_gateway.streams import EventBuffer, EventStream

router = APIRouter(tags=["AG-UI"], default_response_class=Response, responses={200: STREAMED})

_INTERRUPT = re.compile(rf"({RUN_ID.pattern})\.([0-9]{{1,5}})\.(.+)")
"""The run, the attempt that paused, and the interrupt. So any gateway can take the answer."""


class _Camel(Record):
    model_config = ConfigDict(alias_generator=to_camel, extra="allow")


class UiSource(_Camel):
    type: Literal["data", "url"]
    value: str
    mime_type: str | None = None


class UiPart(_Camel):
    type: str
    text: str = ""
    source: UiSource | None = None

    def ours(self) -> dict[str, Json]:
        if self.type == "text":
            return {"type": "text", "text": self.text}
        if self.type not in ("image", "document") or not (source := self.source):
            raise Unsupported(f"A message has a part of type {self.type[:40]!r}. Send text, images and documents.")
        if self.type == "document" and source.type == "url" and not source.value.startswith("data:"):
            raise Unsupported("A document cannot be fetched from an address. Send its content, as a `data` source.")
        url = source.value if source.type == "url" else f"data:{source.mime_type};base64,{source.value}"
        if self.type == "document":
            return {"type": "file", "file": {"file_data": url}}
        return {"type": "image_url", "image_url": {"url": url}}


class UiToolCall(_Camel):
    id: str


class UiMessage(_Camel):
    id: str
    role: str
    content: Json = None
    tool_calls: list[UiToolCall] | None = None
    tool_call_id: str | None = None

    def ours(self) -> dict[str, Json]:
        parts = isinstance(self.content, list)
        content = [read(UiPart, part).ours() for part in self.content] if parts else self.content
        return self.model_dump(include={"role", "tool_calls", "tool_call_id"}) | {"content": content}


class ResumeEntry(_Camel):
    interrupt_id: str
    status: Literal["resolved", "cancelled"]
    payload: Json = None


class RunAgentInput(_Camel):
    thread_id: ThreadId
    run_id: str
    messages: list[UiMessage]
    state: Json = None
    context: Json = None
    forwarded_props: Json = None
    resume: list[ResumeEntry] | None = None


@router.post("/agents/{name}/ag-ui", **needs("invoke", RunAgentInput, users=Users.PUBLIC))
async def ag_ui_agent(request: Request, name: str) -> Response:
    return await _serve(request, f"agent:{name}")


@router.post("/graphs/{name}/ag-ui", **needs("invoke", RunAgentInput, users=Users.PUBLIC))
async def ag_ui_graph(request: Request, name: str) -> Response:
    """The graph's input is `forwardedProps.input`, or else the text of the last message."""
    return await _serve(request, f"graph:{name}")


async def _serve(request: Request, component: str) -> Response:
    gateway, caller = Gateway.of(request), Caller.of(request)
    body = await body_of(request, RunAgentInput)
    live = await speaks_live(gateway, caller, component)
    after: str | None = None
    if body.resume:
        run, after = await _resume(gateway, caller, body)
    else:
        run = await _start(gateway, caller, component, body)
    history = [message.model_dump(by_alias=True, exclude_unset=True) for message in body.messages]

    async def produce(outlet: EventBuffer) -> None:
        translator = AgUiTranslator(outlet.put_data, {"threadId": body.thread_id, "runId": body.run_id}, history, live)
        translator.start()
        try:
            async with aclosing(outlet.paced(run.events, after)) as events:
                async for event in events:
                    translator.add(event)
            translator.end(await run.wait())
        except Exception as error:
            translator.fail(info_of(error))

    return EventStream(gateway, produce, run_headers(run.run_id), error_message=run_error)


async def _start(gateway: Gateway, caller: Caller, component: str, body: RunAgentInput) -> Run:
    if kind_of(component) == "agent":
        input: Json = Conversation(await _news(gateway, caller, body))
    elif isinstance(body.forwarded_props, dict) and "input" in body.forwarded_props:
        input = body.forwarded_props["input"]
    else:
        input = body.messages[-1].content if body.messages else None
    return await gateway.invoke(
        caller,
        component,
        input,
        run_id=keyed_id(body.run_id, component, body.thread_id, *within(caller.account.owner)),
        thread_id=body.thread_id,
        context=body.model_dump(include={"state", "context", "forwarded_props"}, exclude_none=True),
    )


async def _news(gateway: Gateway, caller: Caller, body: RunAgentInput) -> list[dict[str, Json]]:
    """The client sends the whole conversation each time, of which a thread that exists lacks only the end."""
    messages = [message for message in body.messages if message.role not in ("reasoning", "activity")]
    owner = caller.account.owner
    if len(messages) > 1 and (await gateway.client.thread_messages(body.thread_id, limit=1, **owner)).messages:
        messages = list(takewhile(lambda message: message.role == "user", reversed(messages)))[::-1]
    if not messages:
        raise InvalidRequest("There is nothing to answer. End `messages` with a user's message, or send `resume`.")
    return [message.ours() for message in messages]


async def _resume(gateway: Gateway, caller: Caller, body: RunAgentInput) -> tuple[Run, str]:
    """The paused run, and the place in its log at which it goes on."""
    gateway.check_room()
    entries = [(found, each) for each in body.resume or () if (found := _INTERRUPT.fullmatch(each.interrupt_id))]
    if len(entries) != len(body.resume or ()) or len({found[1] for found, _ in entries}) > 1:
        raise InvalidRequest("`resume` must name interrupts of one run, by the ids that RUN_FINISHED gave.")
    run = gateway.client.run(entries[0][0][1])
    info = await ownership.reachable_run(caller, gateway.client, run.run_id)
    if info.thread_id != body.thread_id or not ownership.owns(caller, info):
        raise InvalidRequest(
            f"Run {run.run_id} is on another thread. Send the threadId and owner that it started with."
        )
    questions = {each.id for each in info.interrupts if not each.is_approval}
    if any(each.status == "cancelled" and found[3] in questions for found, each in entries):
        await run.cancel()
    else:
        answers = {found[3]: each.payload if each.status == "resolved" else False for found, each in entries}
        await ownership.resume(caller, gateway.client, run.run_id, answers)
    return run, f"{run.run_id}.{max(int(found[2]) for found, _ in entries) + 1}.0"
