"""From an invoke to a run's record, and from a record to what the scheduler knows of it."""

from datetime import datetime
from hashlib import blake2b
from math import inf

from hotplug.engine.plans import plan_of
from hotplug.events.redaction import masked
from hotplug.extensions.facade import Extensions
from hotplug.scheduler.interface import URGENT, Job
from hotplug.types.base import Json
from hotplug.types.gates import Gate
from hotplug.types.ids import DEFAULT_PRIORITY
from hotplug.types.plans import Plan
from hotplug.types.runs import ACTIVE, Invoke, RunRecord, Waiting

_NO_PLAN = Plan()


def new_record(
    run_id: str, component: str, target: object, invoke: Invoke, stored: datetime, **fields: Json
) -> RunRecord:
    """The record of an invoke that was stored at that time. `target` is the agent or graph, if it is registered."""
    start_time = invoke.start_time(stored)
    if start_time and start_time > stored:
        fields["waiting"] = Waiting(reason="start", until=start_time)
        fields["delayed_until"] = start_time
    return RunRecord(
        run_id=run_id,
        root_run_id=run_id,
        component=component,
        invoke=invoke,
        thread_id=invoke.thread_id,
        tenant=invoke.tenant,
        user=invoke.user,
        plan=invoke.plan,
        priority=invoke.priority or getattr(target, "priority", None) or DEFAULT_PRIORITY,
        if_busy=invoke.config.if_busy if invoke.config else "wait",
        tags=masked(invoke.tags),
        created=stored,
        updated=stored,
        **fields,
    )


def job_of(record: RunRecord, live: Extensions) -> Job:
    """What the scheduler must have for a run that is queued or running, or is paused until a time."""
    wake_at = record.wake_at.timestamp() if record.wake_at else None
    if record.schedule:
        return Job(record.run_id, "", URGENT, 1, None, wake_at)
    plan = plan_of(record, live) or _NO_PLAN
    # A new weight makes a new flow, which owes nothing for the turns that the old one was given.
    flow = _digest(f"{plan.weight} {record.component} {record.tenant or ''}")
    gate = Gate(f"tenant:{_digest(record.tenant or '')}", plan.max_running) if plan.max_running else None
    thread = thread_of(record)
    if record.abort:
        return Job(record.run_id, flow, URGENT, 1, thread if record.status == "running" else None)
    if record.waiting is None:
        return Job(record.run_id, flow, record.priority, plan.weight, thread, wake_at, gate)
    due = record.waiting.until.timestamp() if record.waiting.until else inf
    if record.gate_waits:
        return Job(
            record.run_id, flow, record.priority, plan.weight, thread, None, gate, waits=record.gate_waits, deadline=due
        )
    if must_make_room(record):  # A worker does that when the run is due, and only then does it join its thread.
        return Job(record.run_id, flow, URGENT, 1, None, due)
    return Job(record.run_id, flow, record.priority, plan.weight, thread, due, gate)


def remaining_job(record: RunRecord | None, live: Extensions) -> Job | None:
    """None if the run has ended, is gone, or is paused for as long as it takes."""
    if record is None or (record.is_marker and not record.schedule):
        return None
    return job_of(record, live) if record.status in ACTIVE or record.wake_at else None


def thread_of(record: RunRecord) -> str | None:
    key = record.thread_key
    return _digest(key) if key else None


def thread_holder(name: str, thread: str) -> Job:
    """A job that only keeps the later turns of a thread from starting. `thread` is the thread's key."""
    return Job(name, name, URGENT, 1, _digest(thread))


def must_make_room(record: RunRecord) -> bool:
    """Whether the run is a new turn that will not wait for the earlier turns of its thread."""
    return record.if_busy != "wait" and record.thread_id is not None and record.revision is None and not record.abort


def _digest(text: str) -> str:
    """Users' text may be long and may hold anything, so the scheduler gets this in its place."""
    return blake2b(text.encode(), digest_size=12).hexdigest()
