"""Which runs a list is to show."""

from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from typing import Annotated, NamedTuple, TypedDict, get_args

from pydantic import Field, NonNegativeInt, PlainSerializer, PlainValidator, WithJsonSchema

from hotplug.types.base import StrictModel
from hotplug.types.durations import seconds_in
from hotplug.types.ids import OwnerName, ThreadId
from hotplug.types.runs import RUNNABLE, RunRecord, Status, WaitReason, cursor_at, thread_key


def _read_moment(value: object) -> datetime | float:
    with suppress(ValueError):
        return seconds_in(value)
    if isinstance(value, str):
        with suppress(ValueError):
            return datetime.combine(date.fromisoformat(value.strip()), time(), UTC)
        with suppress(ValueError):
            value = datetime.fromisoformat(value.strip())
    if isinstance(value, datetime) and value.tzinfo:
        return value
    raise ValueError(
        "Write how long ago, such as 90s, 1h or 3d; a day in UTC, such as 2027-03-01; "
        "or a time with its zone, such as 2027-03-01T09:00Z"
    )


Moment = Annotated[
    datetime | float,
    PlainValidator(_read_moment),
    PlainSerializer(lambda moment: moment),
    WithJsonSchema({"anyOf": [{"type": "number", "minimum": 0}, {"type": "string"}]}),
]
"""A time, or that many seconds ago."""
Text = Annotated[str, Field(min_length=1)]


def time_of(moment: datetime | float, now: datetime) -> datetime:
    return moment if isinstance(moment, datetime) else now - timedelta(seconds=moment)


class RunFilter(StrictModel):
    """A root run matches if it meets every field that is set."""

    status: Status | None = None
    """Runs with this status."""
    tenant: OwnerName | None = None
    """Runs of this tenant."""
    user: OwnerName | None = None
    """Runs of this user."""
    component: Text | None = None
    """An id such as `agent:support`, or the name alone."""
    thread_id: ThreadId | None = None
    """The threads of that id of every owner, unless `tenant` and `user` narrow it down."""
    tag: Text | None = None
    """One of the run's tags."""
    error: Text | None = None
    """A code, such as `provider_unavailable`."""
    waiting: WaitReason | bool | None = None
    """What it waits for, or whether it waits at all."""
    revision: NonNegativeInt | None = None
    """Runs on this revision."""
    since: Moment | None = None
    """Created then or later: how long ago (`1h`), a day in UTC (`2027-03-01`), or a time with its zone."""
    until: Moment | None = None
    """Created before this time."""

    def matches(self, record: RunRecord) -> bool:
        """Whether a root run meets every field but `since` and `until`."""
        reason = record.waiting and record.waiting.reason
        return (
            self.status in (None, record.status)
            and self.tenant in (None, record.tenant)
            and self.user in (None, record.user)
            and self.component in (None, record.component, record.component_name)
            and self.thread_id in (None, record.thread_id)
            and self.tag in (None, *record.tags)
            and self.error in (None, record.error and record.error.code)
            and self.waiting in (None, reason, reason is not None)
            and self.revision in (None, record.revision)
        )

    def cursor_range(self, now: datetime) -> tuple[str | None, str | None]:
        """`since` and `until` as cursors. Those of the matching runs lie between the two."""

        def cursor(moment: datetime | float | None) -> str | None:
            if moment is None:
                return None
            return cursor_at(time_of(moment, now))

        return cursor(self.since), cursor(self.until)

    @property
    def narrowest_label(self) -> str:
        """The shortest list that every run store keeps, and that has all the matching runs."""
        if self.thread_id and self.tenant and self.user:
            return f"thread:{thread_key(self.thread_id, self.tenant, self.user)}"
        if self.status:
            return f"status:{self.status}"
        return "status:queued" if self.waiting else "all"

    @property
    def label_groups(self) -> list[list[str]]:
        """A matching run has a label of each group, among its `labels` and `search_labels`."""
        values = {
            "status": self.status,
            "tenant": self.tenant,
            "user": self.user,
            "tag": self.tag,
            "error": self.error,
            "revision": self.revision,
        }
        groups = [[f"{kind}:{value}"] for kind, value in values.items() if value is not None]
        if self.component:
            groups.append(_component_labels(self.component))
        if self.thread_id:
            groups.append([f"thread:{thread_key(self.thread_id, None, None)}", f"owned_thread:{self.thread_id}"])
        if self.waiting:
            reasons = get_args(WaitReason) if self.waiting is True else [self.waiting]
            groups.append([f"waiting:{reason}" for reason in reasons])
        elif self.waiting is False and self.status == "queued":
            groups.append([RUNNABLE])
        elif self.waiting is False and self.status is None:
            groups.append([RUNNABLE, *(f"status:{status}" for status in get_args(Status) if status != "queued")])
        return groups or [["all"]]


def _component_labels(component: str) -> list[str]:
    """A graph's runs have a list of their own. An agent's share theirs with runs whose target has no known kind."""
    kind, _, name = component.rpartition(":")
    graphs = f"graph:{name}"
    others = f"component:{name}"
    if not kind:
        return [graphs, others]
    return [graphs if kind == "graph" else others]


class RunFilterOptions(TypedDict, total=False):
    """The fields of `RunFilter` after `status`, as keyword arguments."""

    tenant: str | None
    user: str | None
    component: str | None
    thread_id: str | None
    tag: str | None
    error: str | None
    waiting: WaitReason | bool | None
    revision: int | None
    since: datetime | timedelta | float | str | None
    until: datetime | timedelta | float | str | None


class Search(NamedTuple):
    """What a run store is asked for: the newest matching runs whose cursors lie between two others."""

    filter: RunFilter
    """Its `since` and `until` are in the two cursors already."""
    newer_than: str | None
    older_than: str | None
    limit: int


class Found(NamedTuple):
    """A run store's answer to a `Search`."""

    records: list[RunRecord]
    """Newest first, without `invoke` and `output`. Some may not match, but none that does is passed over."""
    next: str | None
    """The cursor down to which the store has looked, or None if it has looked at all there is."""
