"""A message on the work queue: whose it is, and the run that it asks for."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Self

from nats.aio.msg import Msg

from hotplug.engine.runner import Runner
from hotplug.engine.scope import as_failure
from hotplug.events.observers import OBSERVERS
from hotplug.extensions.facade import Extensions
from hotplug.nats import large_payloads
from hotplug.nats.connection import NatsConnection, Stored
from hotplug.nats.names import TICKET
from hotplug.types.base import Json
from hotplug.types.errors import ComponentNotFound, HotplugError, InvalidRequest, LimitExceeded, NotFound
from hotplug.types.ids import RUN_ID, check_run_id
from hotplug.types.parsing import read_object
from hotplug.types.runs import RunRecord, read_invoke

_EPOCH = datetime.fromtimestamp(0, UTC)


@dataclass(slots=True)
class Queued:
    subject: str
    data: bytes
    seq: int
    microseconds: int
    """When it was stored."""
    ticket: str
    """Tells this message from any other with the same run id."""
    again: bool
    """It carries on a run that has a record already."""
    run_id: str
    body: dict[str, Json] | HotplugError
    traceparent: str | None = None
    reply: str = ""
    """Where acknowledgements go."""
    deliveries: int = 1

    @classmethod
    def _of(cls, subject: str, data: bytes, seq: int, microseconds: int, ticket: str | None) -> Self:
        own = f"q{microseconds:x}-{seq}"
        body: dict[str, Json] | HotplugError
        try:
            body = read_object(data)
        except InvalidRequest as error:
            body = error
        stated = body.get("run_id") if isinstance(body, dict) else None
        if ticket is not None and not (isinstance(body, dict) and body.keys() == {"run_id"}):
            ticket = None  # An invoke is an invoke, whatever headers its sender has passed along.
        run_id = stated if isinstance(stated, str) and RUN_ID.fullmatch(stated) else own
        return cls(subject, data, seq, microseconds, ticket or own, ticket is not None, run_id, body)

    @classmethod
    def delivered(cls, message: Msg) -> Self:
        tokens, headers = message.reply.split("."), message.headers or {}
        deliveries, seq, _, nanoseconds = map(int, tokens[4:8] if len(tokens) == 9 else tokens[6:10])
        queued = cls._of(message.subject, message.data, seq, nanoseconds // 1000, headers.get(TICKET))
        queued.reply, queued.deliveries, queued.traceparent = message.reply, deliveries, headers.get("traceparent")
        return queued

    @classmethod
    def stored(cls, message: Stored) -> Self:
        microseconds = (datetime.fromisoformat(message.time) - _EPOCH) // timedelta(microseconds=1)
        queued = cls._of(message.subject, message.data, message.seq, microseconds, message.header(TICKET))
        queued.traceparent = message.header("traceparent")
        return queued

    def thread_id(self, nats: NatsConnection) -> str | None:
        with suppress(InvalidRequest):
            return nats.names.read_invoke(self.subject, None)[1]
        return None

    async def new_record(self, nats: NatsConnection, runner: Runner, pinned: Extensions) -> RunRecord:
        """A message that cannot start a run gets a record too, which says with what error to end."""
        fields: dict[str, Json] = {"ticket": self.ticket, "queue_seq": self.seq, "traceparent": self.traceparent}
        if OBSERVERS:
            fields["enqueued"] = _EPOCH + timedelta(microseconds=self.microseconds)
        component = invoke = None
        try:
            body = await self._whole_body(nats)
            if isinstance(stated := body.get("run_id"), str):
                check_run_id(stated)
            checked = read_invoke(body, runner.policy)
            component, thread_id = nats.names.read_invoke(self.subject, checked.thread_id)
            invoke = checked if checked.thread_id == thread_id else checked.replace(thread_id=thread_id)
            pinned.get(component)
        except (InvalidRequest, LimitExceeded, NotFound, ComponentNotFound) as error:
            fields["abort"] = as_failure(error).info
        return runner.new_record(self.run_id, component, invoke, **fields)

    async def _whole_body(self, nats: NatsConnection) -> dict[str, Json]:
        if isinstance(self.body, HotplugError):
            raise self.body
        if large_payloads.Reference.within(self.data):
            return read_object(
                await large_payloads.unpack(nats, "input", self.data, 2 * nats.settings.max_value_bytes + 2**20)
            )
        return self.body


def is_dead_letter(record: RunRecord) -> bool:
    return record.abort is not None and (record.invoke is None or record.abort.code == ComponentNotFound.code)
