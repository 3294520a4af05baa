"""Events as they happen, over SSE and WebSocket."""

from contextlib import aclosing, closing, suppress
from functools import partial
from typing import Annotated, NamedTuple

from fastapi import APIRouter, Header, Query, Response, WebSocket, WebSocketDisconnect
from pydantic import BaseModel, ConfigDict, Field

from hotplug.events.run import Run
from hotplug.types.errors import HotplugError, InvalidRequest, NotFound, Unavailable
from hotplug.types.events import EventFilter, Level
from hotplug.types.ids import Position, RunId, ThreadId
from hotplug.types.runs import ACTIVE
from hotplug_gateway.callers import Caller
from hotplug_gateway.gateway import Gateway
from hotplug_gateway.ownership import Users
from hotplug_gateway.problems import Unauthenticated
from hotplug_gateway.routing import STREAMED, TheGateway, needs, requiring
from hotplug_gateway.streams import EventBuffer, EventStream, Producer, Source, hang_up, until

router = APIRouter(tags=["events"])

PROTOCOL = "hotplug"

_Terms = Annotated[list[Annotated[str, Field(max_length=256)]], Field(max_length=64)]


class Watch(BaseModel):
    """Which events a reader asks for."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    run_id: RunId | None = None
    """Without it, the whole fleet's events from now on, at most once each."""
    last_event_id: str | None = None
    """Go on after this event of the run. The `Last-Event-ID` header overrides it."""
    wait: bool = False
    """Wait for a run that has no record yet, instead of answering 404."""
    kind: _Terms = []
    """Globs, such as `tool.*`."""
    component: _Terms = []
    """Globs over component ids."""
    thread_id: ThreadId | None = None
    tag: _Terms = []
    level: Level | None = None
    """The lowest level. By default all of a run's events, and the fleet's from `info` up."""

    @property
    def filter(self) -> EventFilter:
        return EventFilter(
            kinds=tuple(self.kind),
            components=tuple(self.component),
            thread_id=self.thread_id,
            tags=tuple(self.tag),
            level=self.level or ("debug" if self.run_id else "info"),
        )


def as_sse(source: Source, after: str | None = None) -> Producer:
    async def produce(buffer: EventBuffer) -> None:
        with suppress(NotFound):  # The run was deleted under its reader, who hears so on connecting again.
            async with aclosing(buffer.paced(source, after)) as events:
                async for event in events:
                    buffer.put(b"id: %s\ndata: %s\n\n" % (event.id.encode(), event.encode()))

    return produce


class _Feed(NamedTuple):
    """What a reader is about to get."""

    source: Source
    is_complete: bool = False
    """Whether all its events are in the log already, so that it ends without waiting for more."""


async def _open(gateway: Gateway, watch: Watch, after: str | None) -> _Feed | None:
    """None if the run has stopped, and the reader has had all that it asks for."""
    gateway.check_room()
    client = gateway.client
    wanted = watch.filter
    if watch.run_id is None:
        return _Feed(lambda after: client.events(wanted))
    Position.of(after)
    try:
        info = await client.get_run(watch.run_id)
    except (NotFound, Unavailable) as error:
        resuming = after and isinstance(error, Unavailable)  # An EventSource that gets a 503 never comes back.
        if not (watch.wait or resuming):
            raise
        return _Feed(partial(Run(client, watch.run_id, queued=watch.wait).events, filter=wanted))
    if after and not after.startswith(f"{info.root_run_id}."):
        raise InvalidRequest(f"{after[:80]!r} is not an event of run {info.run_id}. Send the last id that it gave.")
    source = partial(client.run(watch.run_id).events, filter=wanted)
    has_stopped = info.status not in ACTIVE
    if after and has_stopped:
        async with aclosing(source(after)) as rest:
            if await anext(rest, None) is None:
                return None
    return _Feed(source, is_complete=has_stopped)


@router.get(
    "/events/stream",
    response_class=Response,
    responses={200: STREAMED, 204: {"description": "The run has stopped, and no event follows that one."}},
    **needs("read", users=Users.OWN_RUN),
)
async def stream_events(
    gateway: TheGateway,
    watch: Annotated[Watch, Query()],
    resumed_at: Annotated[str | None, Header(alias="Last-Event-ID")] = None,
) -> Response:
    """SSE, with the event's id as `id` and its envelope as `data`. A run's stream ends when it ends or pauses.

    A WebSocket to the same address gets one envelope a message.
    """
    after = resumed_at or watch.last_event_id
    if (feed := await _open(gateway, watch, after)) is None:
        return Response(status_code=204)
    produce = as_sse(feed.source, after)

    async def until_stopping(buffer: EventBuffer) -> None:
        await until(gateway.stopping.wait(), produce(buffer))

    return EventStream(gateway, produce if feed.is_complete else until_stopping, confirm=True)


@router.websocket("/events/stream", dependencies=[requiring("read", Users.OWN_RUN)])
async def socket_events(gateway: TheGateway, socket: WebSocket, watch: Annotated[Watch, Query()]) -> None:
    feed = await _open(gateway, watch, watch.last_event_id)

    async def produce(buffer: EventBuffer) -> None:
        if feed:
            async with aclosing(buffer.paced(feed.source, watch.last_event_id)) as events:
                async for event in events:
                    buffer.put(event.encode())

    with gateway.counted(), closing(EventBuffer(Caller.of(socket), produce)) as buffer, suppress(WebSocketDisconnect):
        await gateway.flush()
        await socket.accept(PROTOCOL if PROTOCOL in socket.scope["subprotocols"] else None)
        await until(hang_up(socket.receive), _relay(buffer, socket))


async def _relay(buffer: EventBuffer, socket: WebSocket) -> None:
    try:
        async for batch in buffer.batches():
            for frame in batch:
                await socket.send_text(frame.decode())
    except Unauthenticated as error:
        await socket.close(1008, error.code)
    except HotplugError as error:
        await socket.close(1011, error.code)
    else:
        await socket.close()
