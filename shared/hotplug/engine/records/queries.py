"""Reads what runs have stored."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from dataclasses import dataclass
from datetime import datetime
from itertools import count, repeat
from typing import TypeAlias

from hotplug.engine.records.delayed import delay_event
from hotplug.engine.records.states import RunStateMachine
from hotplug.engine.threads.history import each_turn, pending_calls
from hotplug.events.redaction import mapping_in
from hotplug.stores.selection import Stores
from hotplug.types.base import decode
from hotplug.types.errors import Cancelled, ErrorInfo, NotFound
from hotplug.types.events import ENDINGS, Event
from hotplug.types.ids import Position, kind_of
from hotplug.types.messages import Message, Turn
from hotplug.types.requests import MAX_PAGE_SIZE
from hotplug.types.runs import ACTIVE, MessagePage, RunPage, RunRecord, Status, TurnInfo
from hotplug.types.steps import Execution

PAGE_BYTES = 512 * 1024
"""A page of events ends here, so that it fits a NATS message unless one event alone does not."""
MESSAGE_PAGE_BYTES = 8 * 2**20
"""A page of a thread's messages ends with the turn that takes it over this size."""
TURNS_AT_ONCE = 4
"""A turn's size is not known until it is read."""

Row: TypeAlias = tuple[int, int, bytes]
"""An event's attempt, its seq and its line."""


@dataclass(frozen=True)
class Lines:
    """A page of events as they are stored."""

    lines: list[bytes]
    more: bool
    status: Status
    end: Position
    """How far the log was read."""


@dataclass(frozen=True)
class RunQueries:
    """Answers questions about runs and threads from one set of stores. A `thread` here is a thread's key."""

    stores: Stores
    states: RunStateMachine

    async def get(self, run_id: str) -> RunRecord:
        """A run's record, with a child's status brought up to date.

        A child that was stopped stores no ending, so that is read from the log. Any other takes its root's status.
        """
        record = await self.states.get_run(run_id)
        if record.parent_run_id and not record.finished:
            root = await self.states.get(record.root_run_id)
            return await self._stopped(record) or _as_root(record, root)
        return record

    async def _stopped(self, child: RunRecord) -> RunRecord | None:
        """The child as it has ended, if the log says that it has."""
        if (event := await self._closing_event(child)) is None:
            return None
        latest = await self.states.get(child.run_id)
        if latest.finished:
            return latest
        known = {key: text for key, text in mapping_in(event, "error").items() if isinstance(text, str)}
        error = ErrorInfo(code=known.get("code", Cancelled.code), message=known.get("message", "It was stopped."))
        return child.replace(
            status="cancelled" if error.code == Cancelled.code else "failed", error=error, updated=event.time
        )

    async def _closing_event(self, child: RunRecord) -> Event | None:
        kinds = [f"{kind_of(child.component or '')}.{ending}" for ending in ("completed", "failed")]
        async with aclosing(self._reads(child, Position(), MAX_PAGE_SIZE)) as reads:
            async for rows in reads:
                for _, _, line in rows:
                    if decode(line)["kind"] in kinds:
                        return Event.decode(line)
        return None

    async def thread_runs(self, thread: str, after: str | None, limit: int) -> RunPage:
        """Newest first."""
        limit = min(limit, MAX_PAGE_SIZE)
        records = await self.stores.run.page(f"thread:{thread}", after, limit + 1)
        following = records[limit - 1].cursor if len(records) > limit else None
        return RunPage(runs=[record.info() for record in records[:limit]], next=following)

    async def each(self, label: str, before: datetime | None = None) -> AsyncIterator[RunRecord]:
        """Oldest first, up to those created at `before`."""
        after = None
        while records := await self.stores.run.page(label, after, 200, oldest_first=True):
            for record in records:
                if before and record.created >= before:
                    return
                yield record
            after = records[-1].cursor

    async def events(self, run_id: str, after: Position, limit: int = MAX_PAGE_SIZE) -> Lines:
        """A child's events are those of its root's log that carry its id."""
        return await self.events_of(await self.states.get_run(run_id), after, limit)

    async def events_of(self, record: RunRecord, after: Position, limit: int) -> Lines:
        """As `events`, for a record that has just been read."""
        status = await self._status_in_log(record) if record.parent_run_id else record.status
        rows, more = await self._fill_page(record, after, min(limit, MAX_PAGE_SIZE))
        if rows and not record.parent_run_id:
            attempt, _, line = rows[-1]
            status = "running" if attempt > record.attempt else status
            # An ending is logged just before the record says so. Whoever reads it must find the record ready.
            if status == "running" and not more and decode(line)["kind"] in ENDINGS:
                rows.pop()
        if record.delayed_until and after < (first := Position(0, 1)):
            rows.insert(0, (*first, delay_event(record).encode()))
            if len(rows) > limit:
                rows, more = rows[:limit], True
        end = Position(*rows[-1][:2]) if rows else after
        return Lines([line for _, _, line in rows], more, status, end)

    async def last_event(self, run_id: str) -> bytes | None:
        """The last line of a root run's log."""
        last = None
        async for line in logged_lines(self.stores, run_id):
            last = line
        return last

    async def _status_in_log(self, child: RunRecord) -> Status:
        """A child's record ends before its last event is logged, and a reader must not stop short of that."""
        root = await self.states.get(child.root_run_id)
        if child.finished and (root.status not in ACTIVE or await self._closing_event(child)):
            return child.status
        if child.finished:
            return root.status
        stopped = await self._stopped(child)
        return stopped.status if stopped else _as_root(child, root).status

    async def _fill_page(self, record: RunRecord, after: Position, limit: int) -> tuple[list[Row], bool]:
        """The rows of one page, which takes one at least, and whether more follow."""
        page: list[Row] = []
        size = 0
        at_once = MAX_PAGE_SIZE if record.parent_run_id else limit + 1
        async with aclosing(self._reads(record, after, at_once)) as reads:
            async for rows in reads:
                for row in rows:
                    size += len(row[2])
                    if len(page) == limit or (page and size > PAGE_BYTES):
                        return page, True
                    page.append(row)
        return page, False

    async def _reads(self, record: RunRecord, after: Position, at_once: int) -> AsyncGenerator[list[Row], None]:
        """The run's own rows in each read of its root's log."""
        while batches := await self.stores.runtime_event.read(record.root_run_id, after, at_once):
            after = batches[-1].end
            rows: list[Row] = []
            for batch in batches:
                rows += zip(repeat(batch.attempt), count(batch.first_seq), batch.lines)
            if record.parent_run_id:
                yield [row for row in rows if _is_of_child(record.run_id, row[2])]
                continue
            yield rows
            if rows and _is_last(record, rows[-1]):
                return

    def each_turn(self, thread: str, start: int = 0) -> AsyncIterator[Turn]:
        """Oldest first, from the place `start` on."""
        return each_turn(self.stores.session, thread, start, at_once=TURNS_AT_ONCE)

    async def messages(self, thread: str, after: int, limit: int) -> MessagePage:
        messages: list[Message] = []
        turns: list[TurnInfo] = []
        size = 0
        async for turn in self.each_turn(thread, after):
            if len(turns) == min(limit, MAX_PAGE_SIZE) or size > MESSAGE_PAGE_BYTES:
                return MessagePage(messages=messages, turns=turns, next=after + len(turns))
            turns.append(await self._turn_info(turn, start=len(messages)))
            messages += [message.replace(opaque=None) for message in turn.messages]
            size += len(turn.encode())
        return MessagePage(messages=messages, turns=turns)

    async def _turn_info(self, turn: Turn, start: int) -> TurnInfo:
        """A turn that does not say how its run ended takes its status from the record."""
        info = TurnInfo(
            run_id=turn.run_id,
            began=turn.began,
            start=start,
            count=len(turn.messages),
            status=turn.ending,
            error_code=turn.error_code,
            pending_calls=tuple(pending_calls(turn)),
        )
        record = None if turn.ending else await self.stores.run.get(turn.run_id)
        if record is None or record.tombstone or record.created != turn.began:
            return info
        return info.replace(status=record.status, error_code=record.error and record.error.code)

    async def executions(self, run_id: str) -> list[Execution]:
        record = await self.states.get_run(run_id)
        found = await self.stores.execution.executions(record.root_run_id)
        return [each for each in found if run_id in (record.root_run_id, each.run_id)]

    async def artifacts(self, run_id: str) -> list[str]:
        return await self.stores.artifact.names((await self.states.get_run(run_id)).data_key)

    async def artifact(self, run_id: str, name: str) -> bytes:
        if (data := await self.stores.artifact.get((await self.states.get_run(run_id)).data_key, name)) is None:
            raise NotFound(f"Run {run_id} has no artifact {name[:256]!r}.")
        return data


async def logged_lines(stores: Stores, run_id: str) -> AsyncIterator[bytes]:
    """A root run's whole log, with each event as it is stored."""
    after = Position()
    while batches := await stores.runtime_event.read(run_id, after, MAX_PAGE_SIZE):
        after = batches[-1].end
        for batch in batches:
            for line in batch.lines:
                yield line


def _as_root(child: RunRecord, root: RunRecord) -> RunRecord:
    status = "cancelled" if root.status == "completed" else root.status
    return child.replace(status=status, error=root.error, interrupts=root.interrupts)


def _is_of_child(run_id: str, line: bytes) -> bool:
    return run_id.encode() in line and decode(line)["run"]["run_id"] == run_id


def _is_last(root: RunRecord, row: Row) -> bool:
    """Whether it is the ending of a finished run. Nothing follows that, so the log need not be read again."""
    attempt, _, line = row
    return root.finished and attempt == root.attempt and decode(line)["kind"] == f"run.{root.status}"
