"""Times and ids that are the same whenever a test runs."""

from datetime import UTC, datetime, timedelta

from hotplug.local.runtime import AgentRuntime
from hotplug.types.durations import seconds_in

EPOCH = datetime(2000, 1, 1, tzinfo=UTC)
PATIENCE = 5
"""Real seconds that the clock waits for runs to come to rest. A test may be holding one up on purpose."""


class Clock:
    """Each reading is one `tick` after the last. Beyond that, time passes only when a test moves it."""

    def __init__(self, start: datetime = EPOCH, tick: timedelta = timedelta(milliseconds=1)) -> None:
        self._time = start
        self._tick = tick
        self._runtime: AgentRuntime | None = None

    def __call__(self) -> datetime:
        now = self._time
        self._time += self._tick
        return now

    @property
    def time(self) -> datetime:
        """What the next reading gives. Setting it is like downtime: all that has become due is late."""
        return self._time

    @time.setter
    def time(self, time: datetime) -> None:
        self._time = time
        if self._runtime:
            self._runtime.notice_time()

    def drive(self, runtime: AgentRuntime) -> None:
        """Has a jump wake the runs of a runtime that reads this clock. `TestRegistry` calls it."""
        self._runtime = runtime

    async def advance(self, duration: float | str | timedelta) -> None:
        """Lets so much time pass. It stops at each timer and tick on the way, until the runs are at rest again."""
        length = timedelta(seconds=seconds_in(duration))
        due = await self._next_due()
        end = self._time + length
        while due and due <= end:
            self.time = max(self._time, due)
            due = await self._next_due()
        self.time = max(self._time, end)
        await self._next_due()

    async def _next_due(self) -> datetime | None:
        due = await self._runtime.next_due(PATIENCE) if self._runtime else None
        return None if due is None else datetime.fromtimestamp(due, UTC)


class RunIds:
    """`run-1`, `run-2` and so on. The ids of events, spans, calls and child runs follow from these and the clock."""

    def __init__(self) -> None:
        self._count = 0

    def __call__(self) -> str:
        self._count += 1
        return f"run-{self._count}"
