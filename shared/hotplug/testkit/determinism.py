"""Times and ids that are the same whenever a test runs."""

from datetime import UTC, datetime, timedelta

EPOCH = datetime(2000, 1, 1, tzinfo=UTC)


class Clock:
    """Each reading is one `tick` after the last."""

    def __init__(self, start: datetime = EPOCH, tick: timedelta = timedelta(milliseconds=1)) -> None:
        self.time = start
        """What the next reading gives. Set it to move the clock."""
        self._tick = tick

    def __call__(self) -> datetime:
        now, self.time = self.time, self.time + self._tick
        return now


class RunIds:
    """`run-1`, `run-2` and so on. The ids of events, spans, calls and child runs follow from these and the clock."""

    def __init__(self) -> None:
        self._count = 0

    def __call__(self) -> str:
        self._count += 1
        return f"run-{self._count}"
