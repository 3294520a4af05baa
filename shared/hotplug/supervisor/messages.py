"""What a supervisor and its workers tell each other.

    loading ──▶ candidate ──promoted──▶ live ──replaced──▶ draining
       │                                 ▲
       ├─────────────────────────────────┘  the first worker, and the one after a crash
       └──────▶ on_demand

A replica has one live worker. It speaks for the replica, takes the new runs, and asks for the other workers.
"""

from typing import Literal, TypeAlias

from msgspec import Struct

Role: TypeAlias = Literal["live", "candidate", "on_demand", "draining"]


class Message(Struct, tag=True):
    """On its own, a reply with nothing to say."""


# From a worker


class Configure(Message):
    """A worker's first message. The supervisor cannot read the settings itself."""

    health_host: str
    health_port: int | None
    max_old_workers: int
    ack_wait: float
    grace: float


class Report(Message):
    """A worker's state. It is sent several times a second, so it also shows that the worker's event loop is turning."""

    id: str
    pid: int
    role: Role
    max_silence: float
    """For how many seconds the worker may now be silent before it is killed."""
    purpose: str = ""
    """That of its `StartWorker`."""
    loaded: bool = False
    """Whether it has built a revision."""
    stopping: bool = False
    revisions: tuple[int, ...] = ()
    code: str | None = None
    """The version of the code that it has loaded."""
    runs: int = 0
    memory: int = 0
    draining: tuple[str, ...] = ()
    ready: bool = False
    replica: bytes = b""
    """From the live worker, the body of `/readyz`."""


class StartWorker(Message):
    """Asks for another worker. The reply is a `Loaded`, a `Died` or a `NoRoom`."""

    role: Role
    python: str
    assignment: bytes
    """What it is to build. Only workers read this."""
    purpose: str = ""
    """For a worker on demand, which runs it is for."""


class Loaded(Message):
    """A worker has built its assignment, or has failed to."""

    worker: str
    result: bytes
    succeeded: bool


class Promote(Message):
    """Makes a candidate the live worker. The reply comes once that is at work."""

    worker: str


class Dismiss(Message):
    """A candidate is no longer needed. This does nothing if it has been promoted."""

    worker: str


class Fatal(Message):
    """The replica cannot work, and a new worker would do no better."""

    code: str
    message: str


class Metrics(Message):
    """In Prometheus's text format, or None if they are switched off."""

    text: str | None


# From the supervisor


class Welcome(Message):
    """The reply to `Configure`."""

    replica: str
    worker: str
    order: StartWorker
    problem: str | None = None
    """If it is set, the live worker loads no user code, because of this. It still takes part in changes."""


class GoLive(Message):
    """Tells a candidate that it is the live worker."""


class HandOver(Message):
    """Tells a worker to give up its runs as their present steps end, and then to exit."""


class Roster(Message):
    """Tells the live worker of the others."""

    workers: tuple[Report, ...]


class Died(Message):
    """A worker has ended without being asked to."""

    worker: str
    cause: str
    """Such as "was killed by SIGSEGV"."""
    output: str
    """The last lines that it printed. They may hold secrets."""
    last_run: str | None = None
    """The run whose code it was executing, if it kept track of that."""


class NoRoom(Message):
    """There are `max_old_workers` already, and all are busy."""


class Scrape(Message):
    """Asks for `Metrics`."""


AnyMessage: TypeAlias = (
    Message
    | Configure
    | Report
    | StartWorker
    | Loaded
    | Promote
    | Dismiss
    | Fatal
    | Metrics
    | Welcome
    | GoLive
    | HandOver
    | Roster
    | Died
    | NoRoom
    | Scrape
)
