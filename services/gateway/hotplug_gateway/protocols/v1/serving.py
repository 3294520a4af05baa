"""The course of a request, which is the same in both APIs."""

from collections.abc import Callable
from typing import Protocol

from fastapi import Request, Response

from hotplug.types.base import Json, encode
from hotplug.types.errors import Cancelled, ErrorInfo, HotplugError
from hotplug_gateway.callers import Caller
from hotplug_gateway.gateway import Gateway, run_headers
from hotplug_gateway.problems import final_problem, openai_error
from hotplug_gateway.protocols.v1.hang_ups import HangUps
from hotplug_gateway.protocols.v1.ids import ReplyId
from hotplug_gateway.protocols.v1.prompts import Body, Prompt
from hotplug_gateway.protocols.v1.replies import PendingReply, Reply
from hotplug_gateway.protocols.v1.starting import Starter
from hotplug_gateway.sign_in import while_signed_in
from hotplug_gateway.streams import EventBuffer, EventStream, while_connected


class Writer(Protocol):
    """Puts a reply into one API's form."""

    def whole(self, reply: Reply) -> Json:
        """The body of a plain answer."""

    async def stream(self, pending: PendingReply, buffer: EventBuffer) -> None:
        """Writes a streamed answer, or its error."""


async def serve(
    request: Request, body: Body, prompt: Prompt, idempotency_key: str | None, writer_for: Callable[[ReplyId], Writer]
) -> Response:
    gateway = Gateway.of(request)
    hang_ups = HangUps(gateway, request, body, idempotency_key)
    if abandoned := await hang_ups.abandoned_run():
        return _refused_retry(abandoned)
    pending = await Starter(gateway, Caller.of(request), body, prompt).start(idempotency_key)
    writer = writer_for(pending.id)
    headers = run_headers(pending.run.run_id)

    async def stream(buffer: EventBuffer) -> None:
        with hang_ups.watching(pending.run):
            await writer.stream(pending, buffer)
        buffer.put(b"data: [DONE]\n\n")

    if body.stream:
        return EventStream(gateway, stream, headers, error_message=stream_error)
    try:
        async with while_signed_in(Caller.of(request)):
            with hang_ups.watching(pending.run):
                reply = await while_connected(request, pending.wait())
    except HotplugError as error:  # A client that tried again would run the agent's tools again.
        return final_problem(error, headers)
    return Response(encode(writer.whole(reply)), 200, headers, "application/json")


def stream_error(error: ErrorInfo) -> dict[str, Json]:
    """Typed as a bad request, or the Vercel AI SDK takes it for a 500 and runs the agent again."""
    return {"error": openai_error(error, 400)}


def _refused_retry(run_id: str) -> Response:
    error = Cancelled(
        f"Your client gave up waiting for run {run_id}, which was then cancelled. Its retry would run finished tools "
        "again, so it is refused. Raise the client's timeout, or send an Idempotency-Key so that a retry joins the run."
    )
    return final_problem(error, run_headers(run_id))
