"""`type: jetstream`: a stream that Hotplug creates and updates, and never deletes."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Annotated, Literal, NamedTuple

from nats import errors
from pydantic import ByteSize, Field

from hotplug.extensions.factories import BuildContext, Factory
from hotplug.nats import outbox, refusals
from hotplug.nats.connection import JetStreamError, NatsConnection, NoResponders, connection_for
from hotplug.nats.jetstream import stream_info
from hotplug.nats.streams import ensure_stream, nanoseconds
from hotplug.plugins.publishers.base import Publisher
from hotplug.plugins.publishers.formats import FormattedOptions
from hotplug.types.base import Json
from hotplug.types.errors import ChangeRefused, EventRefused, InvalidManifest, Problem
from hotplug.types.events import Event
from hotplug.types.specs import Spec

RESERVED = re.compile(rf"|api|events|internal|{refusals.REFUSED}|index_.*")
"""A fleet's second tokens that no stream holds, or none yet, so that the server cannot tell that they are taken."""
TOO_LARGE = 10054
CHAIN = 64
"""How many events go in one round trip."""
_ID = "Nats-Msg-Id"
_AFTER = "Nats-Expected-Last-Msg-Id"


class _Message(NamedTuple):
    subject: str
    body: bytes
    headers: dict[str, str]


class JetStreamSpec(Factory, FormattedOptions):
    """Stores each event once, on `<subject>.<root run id>.<kind>`."""

    stream: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,128}$")]
    """The stream's name."""
    subject: Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]*(\.[A-Za-z0-9_-]+)*$", max_length=256)]
    """The first tokens of each event's subject, with no wildcard."""
    retention: Literal["limits", "interest", "workqueue"] = "limits"
    """JetStream's retention policy. It cannot be changed later."""
    max_age: Annotated[float, Field(ge=1, le=1e9)] | None = None
    """Seconds that an event is kept. Unset, for good."""
    max_bytes: Annotated[ByteSize, Field(gt=0)] | None = None
    """The stream's greatest size, such as `10GiB`."""
    max_msgs: Annotated[int, Field(gt=0, lt=2**63)] | None = None
    """How many events the stream may hold."""
    replicas: Annotated[int, Field(ge=1, le=5)] | None = None
    """Unset, as many as the fleet's own streams have."""
    duplicate_window: Annotated[float, Field(ge=1, le=1e9)] = 600
    """Seconds for which the stream recognises an event that is sent again."""

    def clashes(self, publishers: Mapping[str, Spec]) -> Iterator[Problem]:
        for component, other in publishers.items():
            if not isinstance(other, JetStreamSpec):
                continue
            shorter, longer = sorted((f"{self.subject}.", f"{other.subject}."))
            if other.stream != self.stream and longer.startswith(shorter):
                message = (
                    f"It overlaps the subjects of {component}, which has another stream. Choose another `subject`."
                )
                yield InvalidManifest.problem(message, path=("subject",))
            elif other.stream == self.stream and other.limits() != self.limits():
                message = f"{component} gives this stream another retention or other limits. Give both the same."
                yield InvalidManifest.problem(message, path=("stream",))

    async def build(self, build_context: BuildContext) -> object:
        return JetStreamPublisher(self, build_context.name, await connection_for(build_context))

    def limits(self) -> dict[str, Json]:
        """As JetStream spells them."""
        limits: dict[str, Json] = {
            "retention": self.retention,
            # Under the other policies a stored event is one that has not been handled yet.
            "discard": "old" if self.retention == "limits" else "new",
            "max_age": nanoseconds(self.max_age or 0),
            "max_bytes": int(self.max_bytes or -1),
            "max_msgs": self.max_msgs or -1,
            "duplicate_window": nanoseconds(min(self.duplicate_window, self.max_age or self.duplicate_window)),
        }
        if self.replicas:
            limits["num_replicas"] = self.replicas
        return limits


class JetStreamPublisher(Publisher):
    """Stores events in a JetStream stream."""

    def __init__(self, spec: JetStreamSpec, name: str, nats: NatsConnection) -> None:
        super().__init__(spec)
        self._spec = spec
        self._name = name
        self._nats = nats
        self._format = spec.writer(nats.names.namespace)
        self._mark = f"Events published by the Hotplug namespace {nats.names.namespace}"
        """The description of each stream that this fleet owns. NATS 2.9 has no other place for it."""
        self._opened = False
        self._clustered = nats.driver.clustered
        # A cluster may note a message's id before it checks its place in a chain, and so take a retry for a repeat.
        self.batch = 1 if self._clustered else CHAIN

    async def check(self) -> None:
        await self._examine()

    async def open(self) -> None:
        """Several publishers may share a stream, so the subjects that it has are kept."""
        subjects = widened((await self._examine()).get("subjects", []), self._spec.subject)
        config = {"name": self._spec.stream, "description": self._mark, "subjects": subjects, **self._spec.limits()}
        await ensure_stream(self._nats, config, update=True)
        self._opened = True

    async def _examine(self) -> dict[str, Json]:
        """The stream's configuration, empty if there is none. Raises unless the entry can be carried out."""
        spec = self._spec
        await self._check_subject()
        if (spec.replicas or 1) > 1 and not self._clustered:
            raise ChangeRefused(f"{spec.replicas} replicas need a NATS cluster. Leave `replicas` out.")
        if (info := await stream_info(self._nats, spec.stream)) is None:
            return {}
        found: dict[str, Json] = info["config"]
        if found.get("description") != self._mark:
            raise ChangeRefused(
                f"The stream {spec.stream} exists, and no publisher of this fleet made it. Choose another `stream`."
            )
        if found["retention"] != spec.retention:
            raise ChangeRefused(
                f"The stream {spec.stream} has the retention {found['retention']!r}, which cannot be changed. "
                "Keep it, or choose another `stream` and `subject`."
            )
        return found

    async def _check_subject(self) -> None:
        subject = self._spec.subject
        first, _, rest = subject.partition(".")
        second = rest.partition(".")[0]
        if RESERVED.fullmatch(second) and (
            first == self._nats.names.namespace or f"{first}_invoke" in await self._streams_on(f"{first}.invoke.>")
        ):
            raise ChangeRefused(f"{subject}.> overlaps the subjects of the fleet {first!r}. Choose another `subject`.")
        if others := [name for name in await self._streams_on(f"{subject}.>") if name != self._spec.stream]:
            raise ChangeRefused(
                f"{subject}.> overlaps the subjects of the stream {others[0]}. Choose another `subject`."
            )

    async def _streams_on(self, subject: str) -> list[str]:
        return (await self._nats.jetstream("STREAM.NAMES", {"subject": subject}))["streams"] or []

    async def send(self, events: Sequence[Event]) -> None:
        if not self._opened:
            await self.open()
        messages = [self._message(event) for event in events]
        if len(messages) > 1:
            with suppress(JetStreamError, NoResponders):
                await self._store_chain(messages)
                return
        for message in messages:  # The stream recognises those that a broken chain did store.
            try:
                await self._store(message)
            except NoResponders:  # Someone has deleted the stream, or taken the subject from it.
                await self.open()
                await self._store(message)

    def _message(self, event: Event) -> _Message:
        room = self._nats.room
        body = self._format.encode(event)
        if len(body) > room:
            body = self._format.encode(outbox.by_reference(event))
        if len(body) > room:
            raise EventRefused(f"Even without its payload it is over NATS's max_payload ({room:,} bytes).")
        headers = {
            _ID: f"{self._name}.{event.id}.{event.time.timestamp()}",  # A deleted run's id can be used again.
            "Nats-Expected-Stream": self._spec.stream,
            "Content-Type": self._format.content_type,
        }
        return _Message(f"{self._spec.subject}.{event.run.root_run_id}.{event.kind}", body, headers)

    async def _store_chain(self, messages: list[_Message]) -> None:
        """The stream takes each only straight after the one before, so its answer to the last speaks for all."""
        linked = (
            each._replace(headers=each.headers | {_AFTER: before.headers[_ID]}) for before, each in pairwise(messages)
        )
        chain = [messages[0], *linked]
        last = chain.pop()
        with suppress(errors.Error):  # The last then fails too.
            for subject, body, headers in chain:
                await self._nats.driver.publish(subject, body, headers=headers)
        await self._nats.store(*last)

    async def _store(self, message: _Message) -> None:
        try:
            await self._nats.store(*message)
        except JetStreamError as error:
            if error.number == TOO_LARGE:
                raise EventRefused(error.message) from None
            raise


def widened(subjects: list[str], prefix: str) -> list[str]:
    """A stream's subjects with `<prefix>.>` among them. None may lie within another."""
    if any(f"{prefix}.".startswith(subject.removesuffix(">")) for subject in subjects):
        return subjects
    return [*(subject for subject in subjects if not subject.startswith(f"{prefix}.")), f"{prefix}.>"]
