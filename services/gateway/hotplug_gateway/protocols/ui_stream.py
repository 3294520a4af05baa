"""The Vercel AI SDK's UI message stream, which `useChat` reads. A chat is a thread, and an answer is a run."""

from collections.abc import Sequence
from secrets import token_hex
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Request, Response
from starlette.convertors import StringConvertor, register_url_convertor

from hotplug.events.run import Run
from hotplug.types.base import encode
from hotplug.types.ids import ThreadId
from hotplug.types.runs import InvokeOptions
from hotplug_gateway.callers import Caller
from hotplug_gateway.error_forms import refused_as
from hotplug_gateway.gateway import Gateway, run_headers
from hotplug_gateway.ownership import Users
from hotplug_gateway.problems import info_of
from hotplug_gateway.protocols.answers import speaks_live
from hotplug_gateway.protocols.chats import Chat, ClientMessage, OnDisconnect, Reading
from hotplug_gateway.protocols.ui_messages import ChatBody, UiMessage, UiPart, shown_turn
from hotplug_gateway.protocols.ui_stream_events import UiStreamTranslator, error_chunk
from hotplug_gateway.routing import STREAMED, body_of, needs
from hotplug_gateway.streams import EventBuffer, EventStream


class _Collection(StringConvertor):
    regex = "agents|graphs"


register_url_convertor("collection", _Collection())

router = APIRouter(
    prefix="/{collection:collection}/{name}/chat",
    tags=["useChat"],
    default_response_class=Response,
    responses=refused_as("text/plain"),
)

Collection = Literal["agents", "graphs"]

RELOAD_SECONDS = 5
"""How long a run goes on without a reader. A page that is being reloaded is back by then."""


async def _chat(request: Request, collection: Collection, name: str, thread_id: ThreadId) -> Chat:
    chat = Chat(Gateway.of(request), Caller.of(request), f"{collection.removesuffix('s')}:{name}", thread_id)
    await chat.gateway.describe(chat.caller, chat.component)
    return chat


TheChat = Annotated[Chat, Depends(_chat)]


@router.post("", responses={200: STREAMED}, **needs("invoke", ChatBody, users=Users.PUBLIC))
async def send_chat(
    request: Request, collection: Collection, name: str, on_disconnect: OnDisconnect = "cancel"
) -> Response:
    """Answers the user's last message, or goes on with the assistant's once it has approvals or tools' results."""
    body = await body_of(request, ChatBody)
    chat = await _chat(request, collection, name, body.id)
    answered = _answered_message(body)
    if answered and (answers := answered.answers()):
        paused = await chat.paused_run(list(answers))
        await chat.answer(paused, {ref.interrupt_id: answer for ref, answer in answers.items()})
        reading = Reading(chat.gateway.client.run(paused.run_id), max(ref.attempt for ref in answers))
        return await _stream(chat, reading, answered.parts, on_disconnect)
    return await _stream(chat, Reading(await _start(chat, body)), [], on_disconnect)


@router.get(
    "/{thread_id:text}/stream",
    responses={200: STREAMED, 204: {"description": "No answer is under way."}},
    **needs("invoke", users=Users.PUBLIC),
)
async def resume_chat(chat: TheChat, on_disconnect: OnDisconnect = "cancel") -> Response:
    """The answer that is under way or paused, from its start."""
    chat.gateway.check_room()
    run = await chat.open_run()
    if run is None:
        return Response(status_code=204)
    return await _stream(chat, Reading(chat.gateway.client.run(run.run_id)), [], on_disconnect)


@router.delete("/{thread_id:text}/stream", status_code=204, **needs("invoke", users=Users.PUBLIC))
async def stop_chat(chat: TheChat) -> None:
    """Cancels the answer that is under way or paused, if there is one."""
    if run := await chat.open_run():
        await chat.gateway.client.cancel(run.run_id)


@router.get(
    "/{thread_id:text}/messages",
    responses={200: {"content": {"application/json": {"schema": {"type": "array", "items": {"type": "object"}}}}}},
    **needs("read", users=Users.PUBLIC),
)
async def chat_messages(chat: TheChat) -> Response:
    """The thread as `useChat`'s messages. An answer that is under way or paused is left for the stream to give."""
    history = await chat.history()
    shown = [each for run_id, messages in history.turns for each in shown_turn(run_id, messages)]
    return Response(encode(shown), media_type="application/json")


def _answered_message(body: ChatBody) -> UiMessage | None:
    """The assistant's message that the client wants continued."""
    if body.trigger == "regenerate-message" or not body.messages:
        return None
    named = next((message for message in body.messages if message.id == body.message_id), body.messages[-1])
    return named if named.role == "assistant" else None


async def _start(chat: Chat, body: ChatBody) -> Run:
    """`useChat` sends nothing while it reads an answer. So one that is still under way was stopped, and gives way."""
    tools = [
        {"name": name, "description": tool.description, "parameters": tool.parameters}
        for name, tool in (body.tools or {}).items()
    ]
    config = await chat.tools_config(tools) | {"if_busy": "cancel"}
    if body.system:
        config["instructions"] = body.system
    options: InvokeOptions = {"context": body.model_extra or {}, "config": config}
    graph_input = body.input
    if graph_input is None and body.messages:
        graph_input = body.messages[-1].content()
    conversation = [ClientMessage(message.id, message.role, message.as_input) for message in body.messages]
    is_new = body.trigger == "submit-message" and body.message_id is None
    return await chat.send(conversation, token_hex(16), options, graph_input=graph_input, is_new_question=is_new)


async def _stream(chat: Chat, reading: Reading, parts: Sequence[UiPart], on_disconnect: OnDisconnect) -> Response:
    live = await speaks_live(chat.gateway, chat.caller, chat.component)
    cancel_after = RELOAD_SECONDS if on_disconnect == "cancel" else None

    async def produce(buffer: EventBuffer) -> None:
        translator = UiStreamTranslator(buffer.put_data, parts, live=live)
        translator.start(reading.run.run_id)
        try:
            translator.end(await chat.show(reading, buffer, translator, cancel_after))
        except Exception as error:
            translator.fail(info_of(error))
        buffer.put(b"data: [DONE]\n\n")

    headers = run_headers(reading.run.run_id) | {"x-vercel-ai-ui-message-stream": "v1"}
    return EventStream(chat.gateway, produce, headers, error_message=error_chunk)
