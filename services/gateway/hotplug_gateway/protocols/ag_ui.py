"""AG-UI. Its thread is ours; its run ends at a pause, and the run that answers the pause goes on with ours."""

from fastapi import APIRouter, Request, Response

from hotplug.events.run import Run
from hotplug.types.base import Json
from hotplug.types.ids import kind_of
from hotplug.types.runs import Interrupt, InvokeOptions, RunInfo
from hotplug_gateway.callers import Caller
from hotplug_gateway.gateway import Gateway, run_headers
from hotplug_gateway.ownership import Users
from hotplug_gateway.problems import info_of
from hotplug_gateway.protocols.ag_ui_events import LATEST_RUN, AgUiTranslator, run_error
from hotplug_gateway.protocols.ag_ui_messages import AgUiMessage, ResumeEntry, RunAgentInput, shown_turn
from hotplug_gateway.protocols.answers import speaks_live
from hotplug_gateway.protocols.chats import (
    Chat,
    ClientMessage,
    InterruptRef,
    OnDisconnect,
    Reading,
    is_chat_run,
    replies_to,
)
from hotplug_gateway.routing import STREAMED, body_of, needs
from hotplug_gateway.streams import EventBuffer, EventStream

router = APIRouter(tags=["AG-UI"], default_response_class=Response, responses={200: STREAMED})


@router.post("/agents/{name}/ag-ui", **needs("invoke", RunAgentInput, users=Users.PUBLIC))
async def ag_ui_agent(request: Request, name: str, on_disconnect: OnDisconnect = "cancel") -> Response:
    """Answers the last message, or goes on after a pause. With no messages, it restores the thread."""
    return await _serve(request, f"agent:{name}", on_disconnect)


@router.post("/graphs/{name}/ag-ui", **needs("invoke", RunAgentInput, users=Users.PUBLIC))
async def ag_ui_graph(request: Request, name: str, on_disconnect: OnDisconnect = "cancel") -> Response:
    """The graph's input is `forwardedProps.input`, or else the text of the last message."""
    return await _serve(request, f"graph:{name}", on_disconnect)


async def _serve(request: Request, component: str, on_disconnect: OnDisconnect) -> Response:
    gateway = Gateway.of(request)
    caller = Caller.of(request)
    body = await body_of(request, RunAgentInput)
    live = await speaks_live(gateway, caller, component)
    chat = Chat(gateway, caller, component, body.thread_id)

    restored = None
    if await _asks_to_restore(chat, body):
        history = await chat.history()
        restored = [shown for run_id, messages in history.turns for shown in shown_turn(run_id, messages)]
        readings = [Reading(gateway.client.run(history.open_run_id))] if history.open_run_id else []
        latest_run_id = next((run_id for run_id, messages in reversed(history.turns) if messages), None)
    else:
        readings = await _go_on(chat, body)
        latest_run_id = readings[-1].run.run_id

    async def produce(buffer: EventBuffer) -> None:
        translator = AgUiTranslator(buffer.put_data, body, live=live)
        translator.start(latest_run_id)
        if restored is not None:
            translator.restore(restored)
        try:
            run = None
            for reading in readings:
                run = await chat.show(reading, buffer, translator, 0 if on_disconnect == "cancel" else None)
            translator.end(run)
        except Exception as error:
            translator.fail(info_of(error))

    headers = run_headers(readings[-1].run.run_id) if readings else {}
    return EventStream(gateway, produce, headers, error_message=run_error)


async def _asks_to_restore(chat: Chat, body: RunAgentInput) -> bool:
    """A graph may need no input, so on a new thread an empty request starts it."""
    if body.messages or body.resume:
        return False
    if kind_of(chat.component) == "agent":
        return True
    return not _has_forwarded_input(body) and bool(await chat.recent_runs())


def _has_forwarded_input(body: RunAgentInput) -> bool:
    return isinstance(body.forwarded_props, dict) and "input" in body.forwarded_props


async def _go_on(chat: Chat, body: RunAgentInput) -> list[Reading]:
    """Gives the request's answers to the run that waits for them, and starts a turn if it has a new question."""
    messages = [message for message in body.messages if message.role not in ("reasoning", "activity")]
    results = _latest_results(messages)
    entries = {InterruptRef.parse(entry.interrupt_id): entry for entry in body.resume or ()}
    paused = None
    if entries:
        paused = await chat.paused_run(list(entries))
    elif results:
        paused = await _run_waiting_for(chat, results)
    if paused is None:
        return [Reading(await _start(chat, body, messages))]

    has_new_question = _has_new_question(messages, paused)
    by_id = {ref.interrupt_id: entry for ref, entry in entries.items()}
    run = chat.gateway.client.run(paused.run_id)
    if _gives_up(paused, by_id, has_new_question):
        await run.cancel()
    else:
        await chat.answer(paused, _answers(paused, by_id, results))
    readings = [Reading(run, max((ref.attempt for ref in entries), default=paused.attempt))]
    if has_new_question:
        readings.append(Reading(await _start(chat, body, messages)))
    return readings


def _has_new_question(messages: list[AgUiMessage], paused: RunInfo) -> bool:
    if not messages or messages[-1].role != "user":
        return False
    return is_chat_run(paused.run_id) and not replies_to(paused.run_id, messages[-1].id)


def _latest_results(messages: list[AgUiMessage]) -> dict[str, Json]:
    """The tools' results since the assistant's last message, by call id."""
    results: dict[str, Json] = {}
    for message in reversed(messages):
        if message.role == "assistant":
            break
        if message.role == "tool" and message.tool_call_id:
            results[message.tool_call_id] = {"error": message.error} if message.error else message.content
    return results


async def _run_waiting_for(chat: Chat, results: dict[str, Json]) -> RunInfo | None:
    chat.gateway.check_room()
    for run in await chat.recent_runs():
        if not run.finished and _answers(run, {}, results):
            return run
    return None


def _gives_up(run: RunInfo, entries: dict[str, ResumeEntry], has_new_question: bool) -> bool:
    """Whether the user has cancelled a question, or has left an approval to ask something else."""
    return any(
        entry.status == "cancelled" and (has_new_question or not interrupt.is_approval)
        for interrupt in run.interrupts
        if (entry := entries.get(interrupt.id))
    )


def _answers(run: RunInfo, entries: dict[str, ResumeEntry], results: dict[str, Json]) -> dict[str, Json]:
    answers = {}
    for interrupt in run.interrupts:
        if entry := entries.get(interrupt.id):
            answers[interrupt.id] = _approval(interrupt, entry) if interrupt.is_approval else entry.payload
        elif interrupt.is_tool_call and interrupt.payload["call_id"] in results:
            answers[interrupt.id] = results[interrupt.payload["call_id"]]
    return answers


def _approval(interrupt: Interrupt, entry: ResumeEntry) -> Json:
    """AG-UI's `editedArgs` has all of the arguments, and our `arguments` only those that were changed."""
    if entry.status == "cancelled":
        return False
    if not isinstance(entry.payload, dict) or not isinstance(entry.payload.get("editedArgs"), dict):
        return entry.payload
    answer = dict(entry.payload)
    shown = interrupt.payload.get("arguments")
    unchanged = shown.items() if isinstance(shown, dict) else ()
    changed = {name: value for name, value in answer.pop("editedArgs").items() if (name, value) not in unchanged}
    return answer | {"arguments": changed} if changed else answer


async def _start(chat: Chat, body: RunAgentInput, messages: list[AgUiMessage]) -> Run:
    context = body.model_dump(include={"state", "context", "forwarded_props"}, exclude_none=True)
    latest_seen = context["state"].pop(LATEST_RUN, None) if isinstance(body.state, dict) else None
    tools = [tool.model_dump(include={"name", "description", "parameters"}) for tool in body.tools or ()]
    options: InvokeOptions = {"context": context, "config": await chat.tools_config(tools) or None}
    graph_input = messages[-1].content if messages else None
    if _has_forwarded_input(body):
        graph_input = body.forwarded_props["input"]
    conversation = [ClientMessage(message.id, message.role, message.as_input) for message in messages]
    return await chat.send(conversation, body.run_id, options, graph_input=graph_input, latest_seen=latest_seen)
