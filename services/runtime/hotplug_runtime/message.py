"""An invoke as NATS stores it, and the run that it asks for."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Self

from nats.aio.msg import Msg

from hotplug.engine.scope import as_failure
from hotplug.nats import large_payloads
from hotplug.nats.connection import NatsConnection, Stored
from hotplug.types.base import Json
from hotplug.types.errors import HotplugError, InvalidRequest, LimitExceeded
from hotplug.types.ids import RUN_ID, check_run_id
from hotplug.types.parsing import read_object
from hotplug.types.runs import Invoke, RunRecord, read_invoke

_EPOCH = datetime.fromtimestamp(0, UTC)
_MICROSECOND = timedelta(microseconds=1)
_CARRY_ON = "Hotplug-Ticket"
"""Version 0.1 put a run back into the queue with this header, and with the run's id as the whole body."""


@dataclass(slots=True)
class InvokeMessage:
    """A message of the queue. Every runtime that reads it makes the same record of it."""

    subject: str
    data: bytes
    seq: int
    time: datetime
    """When NATS stored it. That is the run's `created`, so that no runtime's clock can reorder runs."""
    ticket: str
    """Tells this message from any other with the same run id."""
    run_id: str
    body: dict[str, Json] | HotplugError
    traceparent: str | None
    is_wake_up: bool
    """It is no invoke, but version 0.1's way to carry on a run that has a record."""
    reply: str = ""
    """Where its acknowledgement goes, if it was delivered to this replica."""
    deliveries: int = 1

    @classmethod
    def delivered(cls, message: Msg) -> Self:
        tokens = message.reply.split(".")
        start = 4 if len(tokens) == 9 else 6  # The longer form of the subject also names a domain and an account.
        deliveries, seq, _, nanoseconds = map(int, tokens[start : start + 4])
        invoke = cls._of(message.subject, message.data, seq, nanoseconds // 1000, message.headers or {})
        invoke.reply = message.reply
        invoke.deliveries = deliveries
        return invoke

    @classmethod
    def stored(cls, message: Stored) -> Self:
        microseconds = (datetime.fromisoformat(message.time) - _EPOCH) // _MICROSECOND
        headers = {name: value for name in ("traceparent", _CARRY_ON) if (value := message.header(name))}
        return cls._of(message.subject, message.data, message.seq, microseconds, headers)

    @classmethod
    def _of(cls, subject: str, data: bytes, seq: int, microseconds: int, headers: dict[str, str]) -> Self:
        ticket = run_id = f"q{microseconds:x}-{seq}"
        body: dict[str, Json] | HotplugError
        is_wake_up = False
        try:
            body = read_object(data)
        except (InvalidRequest, LimitExceeded) as error:
            body = error
        else:
            stated = body.get("run_id")
            if isinstance(stated, str) and RUN_ID.fullmatch(stated):
                run_id = stated
            is_wake_up = _CARRY_ON in headers and body.keys() == {"run_id"}
        time = _EPOCH + microseconds * _MICROSECOND
        return cls(subject, data, seq, time, ticket, run_id, body, headers.get("traceparent"), is_wake_up)

    @property
    def is_large(self) -> bool:
        """Whether its real body is stored apart, in parts."""
        return large_payloads.Reference.within(self.data) is not None

    def thread_id(self, nats: NatsConnection) -> str | None:
        with suppress(InvalidRequest):
            return nats.names.read_invoke(self.subject, None)[1]
        return None

    async def read(self, nats: NatsConnection) -> tuple[str, Invoke]:
        """The target and the invoke. Raises `InvalidRequest`, `LimitExceeded` or `NotFound` if there is none."""
        body = await self.whole_body(nats)
        stated = body.get("run_id")
        if isinstance(stated, str):
            check_run_id(stated)
        invoke = read_invoke(body, nats.settings)
        component, thread_id = nats.names.read_invoke(self.subject, invoke.thread_id)
        return component, invoke if invoke.thread_id == thread_id else invoke.replace(thread_id=thread_id)

    async def whole_body(self, nats: NatsConnection) -> dict[str, Json]:
        if isinstance(self.body, HotplugError):
            raise self.body
        if not self.is_large:
            return self.body
        settings = nats.settings
        max_deliveries = settings.max_takeovers + 1
        unanswered = self.deliveries
        if unanswered > max_deliveries:
            unanswered -= await self._last_given_back(nats)
        if unanswered > max_deliveries:
            raise LimitExceeded(
                f"The invoke was delivered {unanswered} times and never admitted, over max_takeovers "
                f"({settings.max_takeovers}). Reading it probably exhausts a runtime's memory. Send less in it."
            )
        data = await large_payloads.unpack(nats, "input", self.data, 2 * settings.max_value_bytes + 2**20)
        return read_object(data, settings.max_value_bytes)

    async def note_given_back(self, nats: NatsConnection) -> None:
        """Notes beside a large invoke's parts that this delivery killed no runtime. NATS counts all alike."""
        if self.is_large:
            await nats.publish(self._given_back_subject(nats), b"%d" % self.deliveries)

    async def _last_given_back(self, nats: NatsConnection) -> int:
        """The number of the last delivery that a runtime gave back, or 0."""
        note = await nats.stored("input", last_by_subj=self._given_back_subject(nats))
        return int(note.data) if note and note.data.isdigit() else 0

    def _given_back_subject(self, nats: NatsConnection) -> str:
        reference = large_payloads.Reference.within(self.data)
        assert reference
        return nats.names.subject(f"input.{reference.name}.given-back")

    def refused(self, error: HotplugError) -> RunRecord:
        """The record of a run that cannot start, which says with what error it must end."""
        return RunRecord(
            run_id=self.run_id,
            root_run_id=self.run_id,
            ticket=self.ticket,
            traceparent=self.traceparent,
            abort=as_failure(error).info,
            created=self.time,
            updated=self.time,
        )
