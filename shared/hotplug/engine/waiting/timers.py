"""Sleeping and waiting for a signal. Each is a step, so it takes effect once however often the run is replayed."""

from collections.abc import Callable
from datetime import datetime, timedelta
from typing import TypeVar

from hotplug.engine.scope import Scope
from hotplug.types.base import Json, decode, encode
from hotplug.types.errors import InvalidRequest, TimedOut
from hotplug.types.ids import check_signal_name
from hotplug.types.runs import Signal
from hotplug.types.steps import Step

T = TypeVar("T")


def read(parse: Callable[[object], T], given: object) -> T:
    """A duration or a time that a run's code or a node has given."""
    try:
        return parse(given)
    except ValueError as error:
        raise InvalidRequest(f"{error}.") from None


async def sleep(scope: Scope, length: float | datetime) -> None:
    """Returns after so many seconds, counted from the first time that the run came here; or at a time."""

    async def work() -> None:
        until = length if isinstance(length, datetime) else _deadline(scope, "deadline", length)
        while scope.tree.journal.now() < until:
            await scope.wait("sleep", until)

    await scope.step(work)


async def receive(scope: Scope, name: str, timeout: float | None) -> Json:
    """The value of the oldest unread signal of that name. Raises `TimedOut` if none was sent in time."""
    tree = scope.tree
    check_signal_name(name)

    async def work() -> Json:
        # The mark is named after the run, so that a retry of a run that timed out here waits afresh.
        deadline = None if timeout is None else _deadline(scope, f"deadline.{tree.record.run_id}", timeout)
        while (signal := _oldest_unread(scope, name, deadline)) is None:
            if deadline and tree.journal.now() >= deadline:
                signal = await _last_look(scope, name, deadline)
                break
            await scope.wait("signal", deadline, name)
        if signal is None:
            raise TimedOut(f"No signal {name!r} came within its timeout ({timeout:g} s).")
        tree.journal.mark_read(signal)
        return signal.value

    return decode(encode(await scope.step(work)))


def _oldest_unread(scope: Scope, name: str, deadline: datetime | None) -> Signal | None:
    for signal in scope.tree.signals:
        in_time = deadline is None or signal.sent <= deadline
        if signal.name == name and in_time and not scope.tree.journal.has_read(signal):
            return signal
    return None


async def _last_look(scope: Scope, name: str, deadline: datetime) -> Signal | None:
    """A signal may be in the record although this attempt has not been told of it."""
    tree = scope.tree
    if record := await scope.use_store(tree.stores.run.get(tree.record.run_id)):
        tree.signals = record.signals
    return _oldest_unread(scope, name, deadline)


def _deadline(scope: Scope, name: str, seconds: float) -> datetime:
    """So many seconds after the first time that this was asked."""
    journal = scope.tree.journal
    if mark := journal.find("mark", scope.key, name):
        return datetime.fromisoformat(mark.value)
    deadline = journal.now() + timedelta(seconds=seconds)
    journal.add_step(Step("mark", scope.key, name, deadline.isoformat()))
    return deadline
