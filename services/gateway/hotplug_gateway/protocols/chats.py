"""A thread as a chat front end uses it. AG-UI and the UI message stream both translate to this.

Such a client keeps the conversation itself, and sends all of it each time. The thread needs only what is new in it. To
tell what that is, a run's id starts with a digest of the id of the user's message that it answers. A turn keeps its
run's id for good, so nothing else has to be stored.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass
from hashlib import sha256
from typing import Literal, Self, TypeAlias

from pydantic import ConfigDict
from pydantic.alias_generators import to_camel

from hotplug.engine.threads.history import pair_tool_results
from hotplug.events.run import Run
from hotplug.types.base import Json, Record, encode, utc_now
from hotplug.types.errors import Conflict, InvalidRequest, Unsupported
from hotplug.types.ids import RUN_ID, kind_of
from hotplug.types.messages import Message, input_messages
from hotplug.types.runs import Interrupt, InvokeOptions, RunInfo
from hotplug_gateway import ownership
from hotplug_gateway.callers import Caller
from hotplug_gateway.gateway import Gateway
from hotplug_gateway.idempotency import keyed_id, within
from hotplug_gateway.protocols.chat_events import ChatTranslator
from hotplug_gateway.protocols.readers import readers_of
from hotplug_gateway.streams import EventBuffer

OnDisconnect: TypeAlias = Literal["cancel", "continue"]

RECENT_RUNS = 10
"""How many of a thread's latest runs are looked at, to find those that have no turn yet."""
_CHAT_RUN = re.compile(r"(m[0-9a-f]{16})k[0-9a-f]{32}")
_PAUSE = re.compile(rf"({RUN_ID.pattern})\.([0-9]{{1,5}})\.(.+)")


class CamelRecord(Record):
    """Part of a request from JavaScript. A field that is not known here is kept."""

    model_config = ConfigDict(alias_generator=to_camel, extra="allow")


@dataclass(frozen=True)
class ClientMessage:
    """One message of the client's conversation."""

    id: str
    role: str
    translate: Callable[[], list[dict[str, Json]]]
    """Gives it as an agent's input. Only new messages are translated, so an old one cannot get a request refused."""


@dataclass(frozen=True)
class InterruptRef:
    """Names an interrupt to a client, with all that any gateway needs to take its answer."""

    run_id: str
    attempt: int
    """The one that paused."""
    interrupt_id: str

    @classmethod
    def parse(cls, text: str) -> Self:
        found = _PAUSE.fullmatch(text)
        if found is None:
            raise InvalidRequest(f"{text[:80]!r} names no interrupt. Send the id that the stream gave.")
        return cls(found[1], int(found[2]), found[3])

    @classmethod
    def of(cls, run: RunInfo, interrupt: Interrupt) -> Self:
        return cls(run.run_id, run.attempt, interrupt.id)

    def __str__(self) -> str:
        return f"{self.run_id}.{self.attempt}.{self.interrupt_id}"


@dataclass(frozen=True)
class Reading:
    """A run to show to a client."""

    run: Run
    seen_attempt: int = 0
    """The client has the run's events up to the end of this attempt."""


@dataclass(frozen=True)
class History:
    """A thread, for a client that has lost it."""

    turns: list[tuple[str, list[Message]]]
    """Each run's id and messages. The open run has only its input, since its events tell the rest."""
    open_run_id: str | None


def user_message_id(run_id: str) -> str:
    """The id that a run's question has in a restored conversation."""
    return f"{run_id}.user"


def is_chat_run(run_id: str) -> bool:
    return _CHAT_RUN.fullmatch(run_id) is not None


def replies_to(run_id: str, message_id: str) -> bool:
    return _mark(message_id) in _marks_of(run_id)


def _mark(message_id: str) -> str:
    return "m" + sha256(encode(message_id)).hexdigest()[:16]


def _marks_of(run_id: str) -> list[str]:
    """The marks of the ids that a run's question may have: the restored one, and the one that the client gave it."""
    marks = [_mark(user_message_id(run_id))]
    if found := _CHAT_RUN.fullmatch(run_id):
        marks.append(found[1])
    return marks


def attachment(url: str, *, is_image: bool, filename: str | None = None) -> dict[str, Json]:
    """A picture or a document, as a part of an agent's input."""
    if is_image:
        return {"type": "image_url", "image_url": {"url": url}}
    if not url.startswith("data:"):
        raise Unsupported("A document cannot be fetched from an address. Send its content, as base64 data.")
    return {"type": "file", "file": {"file_data": url, "filename": filename}}


@dataclass(frozen=True)
class _Place:
    """Where a client's conversation meets the thread."""

    first_new: int
    """The index of the first message that the thread lacks."""
    rewind_before: str | None = None
    is_repeat: bool = False
    """Whether this very request has started a run before."""


def _align(messages: Sequence[ClientMessage], run_ids: list[str], *, saw_all: bool) -> _Place:
    """Compares a conversation that ends with a question to the runs of the thread's turns."""
    turn_of = {mark: turn for turn, run_id in enumerate(run_ids) for mark in _marks_of(run_id)}
    turns = [turn_of.get(_mark(message.id)) if message.role == "user" else None for message in messages]

    # What is new is the user's messages at the end, back to one that the thread has.
    first_new = len(messages) - 1
    while first_new and messages[first_new - 1].role == "user" and turns[first_new - 1] is None:
        first_new -= 1

    first_dropped = turns[-1]
    kept = [turn for turn in turns if turn is not None]
    if first_dropped is None and kept and saw_all:
        later = range(max(kept) + 1, len(run_ids))
        first_dropped = next((turn for turn in later if is_chat_run(run_ids[turn])), None)

    if not run_ids or first_dropped == 0:  # An empty thread takes the whole conversation.
        first_new = 0
    return _Place(first_new, None if first_dropped is None else run_ids[first_dropped])


class Chat:
    """One caller's thread with an agent or a graph, for the length of a request."""

    def __init__(self, gateway: Gateway, caller: Caller, component: str, thread_id: str) -> None:
        self.gateway = gateway
        self.caller = caller
        self.component = component
        self.thread_id = thread_id
        self._client = gateway.client
        self._owner = caller.account.owner
        self._recent: list[RunInfo] | None = None

    async def recent_runs(self) -> list[RunInfo]:
        """The newest first, without those that a rewind has dropped."""
        if self._recent is None:
            page = await self._client.thread_runs(self.thread_id, limit=RECENT_RUNS, **self._owner)
            self._recent = [run for run in page.runs if not run.rewound_at]
        return self._recent

    async def open_run(self) -> RunInfo | None:
        """The latest run, if it has not ended."""
        runs = await self.recent_runs()
        return runs[0] if runs and not runs[0].finished else None

    async def history(self) -> History:
        run = await self.open_run()
        turns = await self._turns()
        if run is None:
            return History(turns, None)
        earlier = [turn for turn in turns if turn[0] != run.run_id]
        return History([*earlier, (run.run_id, await self._input_of(run))], run.run_id)

    async def _input_of(self, run: RunInfo) -> list[Message]:
        """Nothing if the run has not started, or a redactor has taken its input."""
        for event in (await self._client.read_events(run.run_id)).events:
            if event.kind in ("agent.started", "graph.started") and "input" in event.payload:
                with suppress(InvalidRequest):
                    return pair_tool_results(input_messages(event.payload["input"]))
                break
        return []

    async def _turns(self) -> list[tuple[str, list[Message]]]:
        turns: list[tuple[str, list[Message]]] = []
        after: int | None = 0
        while after is not None:
            page = await self._client.thread_messages(self.thread_id, after=after, **self._owner)
            turns += [(turn.run_id, page.messages[turn.start : turn.start + turn.count]) for turn in page.turns]
            after = page.next
        return turns

    async def tools_config(self, tools: Iterable[dict[str, Json]]) -> dict[str, Json]:
        """The `config` that offers a page's tools to the model.

        A page sends its tools with every message, whatever it talks to. A graph or an agent in code has no model to
        offer them to, and runs without them.
        """
        offered = [{key: value for key, value in tool.items() if value} for tool in tools]
        if not offered or kind_of(self.component) == "graph":
            return {}
        described = await self.gateway.describe(self.caller, self.component)
        return {} if described and described.type == "python" else {"caller_tools": offered}

    async def send(
        self,
        messages: Sequence[ClientMessage],
        key: str,
        options: InvokeOptions,
        *,
        graph_input: Json = None,
        latest_seen: str | None = None,
        is_new_question: bool = False,
    ) -> Run:
        """Starts the turn that answers the user's last message. The same `key` again gives the same run.

        If the thread has answered that message before, this is an edit or a regeneration, and the thread is rewound.
        So it is if the client has left out turns, but only if it knew of them: `latest_seen` is the latest run it saw.
        `is_new_question` is for a client that says when it neither edits nor regenerates.
        """
        asks = bool(messages) and messages[-1].role == "user"
        run_id = keyed_id(key, self.component, self.thread_id, *within(self._owner))
        if run_id is None:
            raise InvalidRequest("The request's id is empty. Give each request an id of its own.")
        place = _Place(first_new=0)
        if asks:
            run_id = _mark(messages[-1].id) + run_id
            if len(messages) > 1 or not is_new_question:
                place = await self._place(messages, run_id, latest_seen)

        input = graph_input
        if kind_of(self.component) == "agent":
            if not asks:
                raise InvalidRequest("There is nothing to answer. End `messages` with a user's message.")
            input = ownership.Conversation([each for new in messages[place.first_new :] for each in new.translate()])
        options = {**options, "run_id": run_id, "thread_id": self.thread_id}
        unused_id = asks and not place.is_repeat
        return await self.gateway.invoke(
            self.caller, self.component, input, unused_id=unused_id, rewind_before=place.rewind_before, **options
        )

    async def _place(self, messages: Sequence[ClientMessage], run_id: str, latest_seen: str | None) -> _Place:
        last = len(messages) - 1
        recent = await self.recent_runs()
        if any(run.run_id == run_id for run in recent):
            return _Place(last, is_repeat=True)
        # As a rule the conversation simply goes on, and the latest run shows that without a read of the history.
        previous = next((message for message in reversed(messages[:-1]) if message.role == "user"), None)
        if previous and recent and recent[0].status == "completed" and replies_to(recent[0].run_id, previous.id):
            return _Place(last)

        run_ids = [each for each, _ in await self._turns()]
        run_ids += [run.run_id for run in reversed(recent) if not run.finished and run.run_id not in run_ids]
        if run_id in run_ids:
            return _Place(last, is_repeat=True)
        return _align(messages, run_ids, saw_all=run_ids[-1:] == [latest_seen])

    async def paused_run(self, refs: Sequence[InterruptRef]) -> RunInfo:
        """The record of the run that a client's answers are for, whatever has become of it since."""
        self.gateway.check_room()
        if len({ref.run_id for ref in refs}) > 1:
            raise InvalidRequest("The answers are for several runs. Send those of one run at a time.")
        run = await ownership.reachable_run(self.caller, self._client, refs[0].run_id)
        if run.thread_id != self.thread_id or not ownership.owns(self.caller, run):
            raise InvalidRequest(f"Run {run.run_id} is on another thread. Send the id and owner that it started with.")
        return run

    async def answer(self, run: RunInfo, answers: Mapping[str, Json]) -> None:
        """Gives the answers that are still wanted. What was settled elsewhere, or has expired, stands."""
        try:
            await self._answer_open(run, answers)
        except Conflict:  # One was settled just now.
            with suppress(Conflict):
                await self._answer_open(await self._client.get_run(run.run_id), answers)

    async def _answer_open(self, run: RunInfo, answers: Mapping[str, Json]) -> None:
        wanted = {
            interrupt.id: answers[interrupt.id]
            for interrupt in run.interrupts
            if interrupt.id in answers and not (interrupt.expires and interrupt.expires <= utc_now())
        }
        if wanted and not run.finished:
            await ownership.resume(self.caller, self._client, run.run_id, wanted)

    async def show(
        self, reading: Reading, buffer: EventBuffer, translator: ChatTranslator, cancel_after: float | None
    ) -> RunInfo:
        """Tells the run's events until it ends or pauses. A hang-up never cancels a run that no chat started."""
        run = reading.run
        after = f"{run.run_id}.{reading.seen_attempt + 1}.0" if reading.seen_attempt else None
        if not is_chat_run(run.run_id):
            cancel_after = None
        with readers_of(self.gateway).reading(self.caller, run.run_id, cancel_after):
            async with aclosing(buffer.paced(run.events, after)) as events:
                async for event in events:
                    translator.add(event)
        info = await _outcome(run)
        translator.wind_up(info)
        return info


async def _outcome(run: Run) -> RunInfo:
    """How a run stopped, once its events have been read. The last of them has an output, which saves a request."""
    if run.status != "completed":
        return await run.wait()
    output = await run.result()
    now = utc_now()
    return RunInfo(
        run_id=run.run_id, root_run_id=run.run_id, status=run.status, output=output, created=now, updated=now
    )
