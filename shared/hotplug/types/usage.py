"""The rows of the ledger, and the `usage` request that adds them up."""

from typing import Literal, NamedTuple, TypeAlias, TypedDict

from hotplug.types.base import Record, StrictModel
from hotplug.types.charges import Charge
from hotplug.types.ids import OwnerName
from hotplug.types.run_filter import Moment
from hotplug.types.runs import RunRecord

Dimension: TypeAlias = Literal["tenant", "user", "component", "model", "revision", "day"]


class UsageKey(NamedTuple):
    """What the ledger tells apart. The fields are the values of `Dimension`."""

    day: str
    tenant: str | None
    user: str | None
    component: str | None
    revision: int | None
    model: str | None


class Counts(NamedTuple):
    """What the ledger has under a key."""

    runs: int = 0
    """Each root run counts under one key."""
    model_runs: int = 0
    """Each root run counts once for each model that it has used."""
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float = 0

    def plus(self, other: "Counts") -> "Counts":
        return Counts._make(mine + theirs for mine, theirs in zip(self, other, strict=True))


UsageEntry: TypeAlias = tuple[UsageKey, Counts]


def usage_added(old: RunRecord | None, new: RunRecord) -> list[UsageEntry]:
    """What the ledger gains when `new` replaces `old`. That is nothing, unless it ends an attempt at a root run."""
    if old is None or old.status != "running" or new.status == "running" or new.parent_run_id or new.tombstone:
        return []
    counted = {(charge.day, charge.model): charge for charge in old.charges or ()}
    models = {charge.model for charge in counted.values()}
    is_new_run = old.charges is None
    entries = []
    for charge in new.charges or ():
        before = counted.get((charge.day, charge.model)) or Charge(charge.day, charge.model)
        counts = Counts(
            runs=int(is_new_run),
            model_runs=int(charge.model not in models),
            # A run has less than before only if its steps were lost, and what it had used still stands.
            input_tokens=max(charge.input_tokens - before.input_tokens, 0),
            output_tokens=max(charge.output_tokens - before.output_tokens, 0),
            cost_usd=max(charge.cost_usd - before.cost_usd, 0.0),
        )
        if any(counts):
            entries.append((_key(new, charge.day, charge.model), counts))
        is_new_run = False
        models.add(charge.model)
    if is_new_run:
        entries.append((_key(new, new.updated.date().isoformat(), None), Counts(runs=1)))
    return entries


def _key(record: RunRecord, day: str, model: str | None) -> UsageKey:
    return UsageKey(day, record.tenant, record.user, record.component, record.revision, model)


class UsageRequest(StrictModel):
    by: Dimension = "tenant"
    """What each row stands for. Children count under their root's component."""
    tenant: OwnerName | None = None
    """Only this tenant's usage. Without it, `by: user` adds up the users of one name in all tenants."""
    since: Moment | None = None
    """From the day in UTC that this falls on. A duration means that long ago."""
    until: Moment | None = None
    """Up to the last day that began before this."""


class UsageOptions(TypedDict, total=False):
    """The filters of `UsageRequest`, as keyword arguments."""

    tenant: str | None
    since: object
    until: object


class UsageRow(Record):
    key: str | int | None
    """None for what has no tenant, user or model."""
    runs: int
    input_tokens: int
    output_tokens: int
    cost_usd: float
    """Of the models that have a price."""


class UsageReport(Record):
    rows: list[UsageRow]
