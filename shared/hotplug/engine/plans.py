"""Which plan limits a run. It is the live revision's, so that a change reaches the runs that have begun."""

from hotplug.extensions.facade import Extensions
from hotplug.types.plans import Plan
from hotplug.types.runs import RunInfo, RunRecord


def plan_of(record: RunRecord, live: Extensions) -> Plan | None:
    plan_id = plan_id_of(record, live)
    return live.get(plan_id) if plan_id else None


def plan_id_of(record: RunInfo, live: Extensions) -> str | None:
    """A run whose plan has been removed is on `default`, if there is one."""
    if record.tenant is None or not live.plans:
        return None
    for name in filter(None, (record.plan, "default")):
        if live.resolve(f"plan:{name}").removeprefix("plan:") in live.plans:
            return f"plan:{name}"
    return None


def check_plan(record: RunRecord, live: Extensions) -> None:
    """Raises if there are plans and the run names none of them, since a misspelt name must not lift a limit."""
    if record.tenant and record.plan and live.plans:
        live.get(f"plan:{record.plan}")
