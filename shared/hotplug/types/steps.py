"""The entries of a run's journal, and the commit that takes them to the stores."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal, NamedTuple, TypeAlias

from hotplug.types.base import Json, decode, encode
from hotplug.types.charges import Charge
from hotplug.types.errors import ErrorInfo
from hotplug.types.events import Batch
from hotplug.types.messages import Message, Turn, Usage
from hotplug.types.runs import Lease
from hotplug.types.struct import Struct

StepKind: TypeAlias = Literal[
    "result", "intent", "idempotent_intent", "mark", "message", "turn_state", "call_order", "end"
]
"""
- `result`: a piece of work has finished, with a value or an error.
- `intent`, `idempotent_intent`: work that has an effect is about to start.
- `mark`: something that must happen once in a run's life, such as a `started` event, has happened.
- `message`: a message joins the thread's history.
- `turn_state`: a value is kept with the run's turn, for later turns.
- `call_order`: a call of an agent in code has started or ended.
- `end`: the run's outcome is decided.
"""


class Execution(Struct, frozen=True):
    """One tool call, as the execution store keeps it. Its key is unique within the root run."""

    key: str
    run_id: str
    call_id: str
    tool: str
    started: datetime
    seconds: float
    error: ErrorInfo | None = None


class Child(Struct, frozen=True):
    """What a child run's record needs, beyond what it shares with its root."""

    run_id: str
    parent_run_id: str | None
    component: str | None
    tags: tuple[str, ...]
    started: datetime


class Step(Struct, frozen=True, omit_defaults=True):
    """One entry of a run's journal. Its kind, key and name identify it, and are the same on every replay."""

    kind: StepKind
    key: str
    """The path from the root to the scope that it belongs to, such as `/root/call.1.0`."""
    name: str = ""
    """Tells apart a scope's steps of one kind."""
    value: Json = None
    error: ErrorInfo | None = None
    usage: Usage | None = None
    charges: tuple[Charge, ...] = ()
    """The same usage by model, with its cost."""
    execution: Execution | None = None
    message: Message | None = None
    sensitive: bool = False
    """The value is kept out of the run's later events."""
    child: Child | None = None
    """Set where a child run starts, and on its result."""


def read_step(line: bytes) -> Step:
    """Decodes a stored step of any release."""
    if not line.startswith(b'{"kind"'):
        line = _with_kind(line)
    return Step.decode(line)


def _with_kind(line: bytes) -> bytes:
    """The first release had no `kind` and no `name`. It put both at the end of the key, after a `#`."""
    fields = decode(line)
    key, _, suffix = fields["key"].partition("#")
    word, _, rest = suffix.partition(".")
    kinds = {
        "": "result",
        "intent": "intent",
        "repeatable": "idempotent_intent",
        "said": "message",
        "mark": "call_order",
        "end": "end",
    }
    if word in kinds:
        return encode(fields | {"kind": kinds[word], "key": key, "name": rest})
    return encode(fields | {"kind": "mark", "key": key, "name": suffix})


class ThreadTurn(NamedTuple):
    """A turn and where it goes: the arguments of `SessionStore.put`."""

    thread_key: str
    lease: Lease
    turn: Turn


class Commit(NamedTuple):
    """What an attempt stores in one go: new steps, and all that follows from them. Storing it twice is harmless."""

    lease: Lease
    position: int
    """How many steps the run has before these."""
    steps: Sequence[bytes]
    events: Batch
    executions: Sequence[Execution] = ()
    children: Sequence[Step] = ()
    """The latest step of each child run that has started or ended."""
    turn: ThreadTurn | None = None
