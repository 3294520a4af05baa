"""Every subject of a fleet, and what travels on it."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from hotplug.nats import api, outbox, queue, refusals, tallies
from hotplug.nats.large_payloads import Reference
from hotplug.nats.names import Names
from hotplug.service.prepare_handler import ChangeOutcome, Prepare
from hotplug.types.base import Json, Record
from hotplug.types.events import Event
from hotplug.types.requests import EmptyRequest, RunRequest
from hotplug.types.revisions import PrepareResult, Replica
from hotplug.types.rollouts import Tallies
from hotplug.types.runs import Invoke, RunInfo
from hotplug.types.status import Backlog
from hotplug.types.struct import Struct
from hotplug_runtime.api import ADMITTED
from hotplug_runtime.host import READY, RECHECK
from hotplug_runtime.placement import TAKE
from hotplug_runtime.rollouts import COUNT

Body: TypeAlias = type[Record] | Literal["text", "bytes"]


class StreamAck(Record):
    """JetStream's own answer: where it stored the message, or why it did not."""

    stream: str
    seq: int
    error: dict[str, Json] | None = None


@dataclass(frozen=True)
class Channel:
    """A subject on NATS, with the messages that travel on it, as AsyncAPI describes it."""

    name: str
    address: str
    summary: str
    bodies: tuple[Body, ...]
    replies: tuple[Body, ...] = ()
    action: Literal["receive", "send"] = "receive"
    """What the fleet does."""


PARAMETERS = {
    "namespace": "HOTPLUG_NAMESPACE.",
    "kind": "`agent` or `graph`; or `any`, for whichever has that name.",
    "name": "The agent's or graph's name.",
    "thread": "A thread's id, with bytes outside A-Z, a-z, 0-9, `_` and `-` percent-encoded in upper case.",
    "root_run_id": "The root run's id, or `_` for events outside any run.",
    "event_kind": "Such as `tool.failed`. It spans several tokens.",
    "subject": "The `subject` of a `jetstream` publisher. It may span several tokens.",
    "publisher": "A name in `event_publishers`.",
    "replica": "A replica's id.",
    "ref": "The `$ref` of a body that travels by reference.",
    "part": "Counts from 0.",
    "thread_digest": "A digest of a thread's id and owner, or `-` for an invoke with no thread.",
    "rollout": "A rollout's id.",
    "counter": "A worker's id, or `earlier`.",
    "run_id": "A run's id.",
    "digest": "A code bundle's digest.",
    "bucket": "An artifact store's bucket.",
    "artifact": "Stands for an artifact's owner and name. It spans several tokens.",
}

_N = Names("{namespace}")
_INVOKE = _N.subject("invoke.{kind}.{name}")
_INVOKES = (Invoke, Reference)


def _request(name: str, address: str, summary: str, request: type[Record], reply: Body | type[Struct]) -> Channel:
    reply = reply.model() if isinstance(reply, type) and issubclass(reply, Struct) else reply
    return Channel(name, address, summary, (request, Reference), (reply, api.Refusal, Reference))


def _of_replica(name: str, summary: str, request: type[Record], reply: type[Record] = EmptyRequest) -> Channel:
    return _request(f"replica.{name}", _N.of_replica("{replica}", name), summary, request, reply)


def _stored(name: str, rest: str, summary: str, *bodies: Body) -> Channel:
    return Channel(name, _N.subject(rest), summary, bodies, (StreamAck,))


PUBLIC = [
    Channel("invoke", _INVOKE, "Starts a run. A request confirms that it is stored.", _INVOKES, (StreamAck,)),
    Channel("invoke.thread", _INVOKE + ".{thread}", "Starts a turn of a thread.", _INVOKES, (StreamAck,)),
    Channel("events", _N.events("{root_run_id}", "{event_kind}"), "Live events.", (Event.model(),), action="send"),
    *(_request(each.name, _N.api(each.name), each.summary, each.request, each.reply) for each in api.ENDPOINTS),
    _request(api.PART, _N.api(api.PART), "One part of a reply that came by reference.", api.PartRequest, "bytes"),
    _stored("input", "input.{ref}.{part}", "A part of an invoke that is too large for a message.", "bytes"),
    _stored("transfer", "transfer.{ref}.{part}", "A part of such a request or reply.", "bytes"),
    _stored("code", "code.{digest}", "A code bundle, compressed with Zstandard.", "bytes", Reference),
    _stored("code.part", "code.{ref}.{part}", "A part of a large bundle or revision.", "bytes"),
    _stored("refused", refusals.REFUSED + ".{publisher}", "What a target refused for good.", refusals.RefusedEvent),
    Channel(
        "published",
        "{subject}.{root_run_id}.{event_kind}",
        "What a `jetstream` publisher stores. Under `format: cloudevents` the event is a CloudEvent's `data`.",
        (Event.model(),),
        (StreamAck,),
        "send",
    ),
]

INTERNAL = [
    _stored("revision", "revision.log", "A committed revision, compressed with Zstandard.", "bytes", Reference),
    _stored("heartbeat", "replica.{replica}", "What a replica says of itself.", Replica),
    _stored(
        "dead", "dead.letter.{thread_digest}.{run_id}", "An invoke that could not start.", api.DeadLetter, Reference
    ),
    _stored("tally", "tally.{rollout}.{counter}", "What a worker has counted of a rollout's runs.", Tallies),
    _stored("outbox.log", outbox.LOG_GREW, "The id of a run whose log has grown.", "text"),
    _stored("outbox.event", outbox.OUTSIDE, "An event outside any run, for the publishers.", Event.model()),
    _stored("artifacts", "index_{bucket}.{artifact}", "Notes that an artifact exists.", "bytes"),
    _of_replica("prepare", "Builds and checks a proposed change.", Prepare, PrepareResult),
    _of_replica("settle", "The proposal was committed or dropped.", ChangeOutcome),
    _of_replica(RECHECK, "Asks a runtime to read a run's record again.", RunRequest),
    _of_replica(TAKE, "Tells a worker, by its own id, that it has been given a run's lease.", RunRequest),
    _of_replica(outbox.HAND_ON, "Gives a publisher replica the notices of its runs.", outbox.Notices),
    _request(queue.BACKLOG, _N.internal(queue.BACKLOG), "Asks a runtime for the scheduler.", EmptyRequest, Backlog),
    _request(COUNT, _N.internal(COUNT), "Asks a runtime to count a run of a rollout.", RunRequest, EmptyRequest),
    Channel(tallies.TALLIED, _N.internal(tallies.TALLIED), "A rollout's tallies have changed.", ("text",)),
    Channel(
        "record",
        _N.record("{run_id}"),
        "A finished run's record; or nothing, if it must be asked for.",
        (RunInfo, "text"),
    ),
    Channel(READY, _N.internal(READY), "The scheduler has runs to claim. The body is the sender's id.", ("text",)),
    Channel(ADMITTED, _N.internal(ADMITTED), "Asks which run a message of the queue became.", ("text",), ("text",)),
]

BODIES = list(dict.fromkeys(body for each in PUBLIC + INTERNAL for body in (*each.bodies, *each.replies)))
MODELS = [body for body in BODIES if isinstance(body, type)]
