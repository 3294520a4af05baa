"""A schedule: what it invokes, and the times of its ticks."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import count, takewhile
from typing import Annotated, Literal
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from hotplug.types.base import Json, Record, utc_now
from hotplug.types.durations import Duration
from hotplug.types.errors import HotplugError, InvalidManifest, Problem, suggest
from hotplug.types.ids import OwnerName, PlanName, Priority, ThreadId
from hotplug.types.policy import RuntimePolicy
from hotplug.types.runs import Invoke, Status, read_invoke
from hotplug.types.specs import VERBATIM, Need, Spec

MIN_INTERVAL = 0.1
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Schedule(Spec):
    """Invokes an agent or a graph at each tick. It has `cron` or `every`, and `agent` or `graph`."""

    cron: Annotated[str | None, VERBATIM] = None
    """Minute, hour, day of the month, month and day of the week, as Debian's cron reads them."""
    timezone: Annotated[str, VERBATIM] = "UTC"
    """The zone of `cron`, such as Europe/Oslo."""
    every: Duration | None = None
    """In place of `cron`: a duration of 0.1 s or more. The ticks are its multiples since 1970, so `10m` fires at :00,
    :10 and so on."""
    overlap: Literal["skip", "allow"] = "skip"
    """While the last tick's run has not ended, `skip` drops a tick and `allow` starts another run."""
    agent: str | None = None
    """The agent that each tick invokes."""
    graph: str | None = None
    """Or the graph."""
    input: Annotated[Json, VERBATIM] = ""
    """As in an invoke. By default it is empty text."""
    context: Annotated[Json, VERBATIM] = {}
    """As in an invoke."""
    thread_id: Annotated[ThreadId | None, VERBATIM] = None
    """As in an invoke."""
    tenant: Annotated[OwnerName | None, VERBATIM] = None
    """As in an invoke."""
    user: Annotated[OwnerName | None, VERBATIM] = None
    """As in an invoke."""
    plan: PlanName | None = None
    """As in an invoke."""
    priority: Priority | None = None
    """As in an invoke."""

    @property
    def target(self) -> str:
        return f"agent:{self.agent}" if self.agent else f"graph:{self.graph}"

    @property
    def timing(self) -> str:
        """When it ticks, in a few words."""
        return f"{self.cron} ({self.timezone})" if self.cron else f"every {self.every:.10g} s"

    def invoke(self, policy: RuntimePolicy) -> Invoke:
        fields = {"context", "thread_id", "tenant", "user", "plan", "priority", "tags"}
        return read_invoke({"input": self.input, **self.model_dump(include=fields, exclude_unset=True)}, policy)

    def ticks_after(self, time: datetime) -> Iterator[datetime]:
        """In order, and in UTC."""
        if self.every:
            interval = timedelta(seconds=self.every)
            return (_EPOCH + number * interval for number in count((time - _EPOCH) // interval + 1))
        return self._cron_ticks_after(time)

    def _cron_ticks_after(self, time: datetime) -> Iterator[datetime]:
        """The library gets times with no zone, since its own rule for clock changes depends on the expression."""
        zone = ZoneInfo(self.timezone)
        for local in CronSim(self.cron or "", _on_the_clock(time, zone)):
            tick = _first_moment(local, zone)
            if tick > time:  # A repeated local time may have been already, and skipped ones all fall on one moment.
                time = tick
                yield tick

    def latest_tick(self, due: datetime, now: datetime) -> datetime:
        """The last tick up to `now`, given that `due` is one. It looks back ever further, so downtime costs little."""
        span = timedelta(seconds=1)
        while True:
            since = max(due, now - span)
            ticks = list(takewhile(lambda tick: tick <= now, self.ticks_after(since)))
            if ticks or since == due:
                return max(ticks, default=due)
            span *= 4

    def needs(self) -> Iterator[Need]:
        if self.agent or self.graph:
            yield Need(self.target, ("agent" if self.agent else "graph",))

    def problems(self) -> Iterator[Problem]:
        if (self.agent is None) == (self.graph is None):
            yield InvalidManifest.problem("A schedule has exactly one of `agent` and `graph`.")
        if (self.cron is None) == (self.every is None):
            yield InvalidManifest.problem("A schedule has exactly one of `cron` and `every`.")
        elif self.every is None:
            yield from self._cron_problems()
        elif self.every < MIN_INTERVAL:
            yield InvalidManifest.problem(f"This must be at least {MIN_INTERVAL} s.", path=["every"])
        elif "timezone" in self.model_fields_set:
            yield InvalidManifest.problem("`timezone` goes only with `cron`.", path=["timezone"])
        try:
            self.invoke(RuntimePolicy())
        except HotplugError as error:
            yield InvalidManifest.problem(error.message)

    def _cron_problems(self) -> Iterator[Problem]:
        try:
            ZoneInfo(self.timezone)
        except (KeyError, ValueError, OSError):
            remedy = suggest(self.timezone, sorted(available_timezones()))
            yield InvalidManifest.problem(f"Unknown time zone {self.timezone[:80]!r}. {remedy}", path=["timezone"])
            return
        try:
            next(self.ticks_after(utc_now()))
        except (CronSimError, StopIteration) as error:
            message = (
                f"{self.cron!r:.80} is no cron expression that ever fires ({str(error) or 'no date matches it'}). "
                "Write the minute, hour, day of the month, month and day of the week, such as '0 2 * * *'."
            )
            yield InvalidManifest.problem(message, path=["cron"])


def _on_the_clock(time: datetime, zone: ZoneInfo) -> datetime:
    return time.astimezone(zone).replace(tzinfo=None, fold=0)


def _first_moment(local: datetime, zone: ZoneInfo) -> datetime:
    """When the zone's clocks first show that time, or jump past it."""
    while True:
        moment = local.replace(tzinfo=zone).astimezone(UTC)
        if _on_the_clock(moment, zone) == local:
            return moment
        local = local.replace(second=0) + timedelta(minutes=1)


class ScheduleInfo(Record):
    """What callers see of a schedule."""

    name: str
    target: str
    timing: str
    next_ticks: list[datetime]
    last_run_id: str | None = None
    last_run_created: datetime | None = None
    """None if there has been no run, or it is no longer kept."""
    last_run_status: Status | None = None


class Schedules(Record):
    schedules: list[ScheduleInfo]
