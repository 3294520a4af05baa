"""Fires the live revision's schedules.

Each schedule has a timer: a record in the run store that is no run, with a job that is parked until the next tick.
So a tick is claimed, taken over and repaired as any run is. The tick's run id follows from the schedule's name and
the time, so firing it twice starts one run.
"""

import logging
from datetime import UTC, datetime
from hashlib import blake2b
from itertools import islice
from typing import TYPE_CHECKING

from hotplug.scheduler.jobs import job_of
from hotplug.types.errors import Fenced
from hotplug.types.runs import RunRecord, ScheduleState
from hotplug.types.schedules import Schedule, ScheduleInfo

if TYPE_CHECKING:
    from hotplug.scheduler.worker import Worker

log = logging.getLogger(__name__)

TICKS_SHOWN = 3
MAX_NAME_IN_RUN_ID = 40


async def set_timers(worker: "Worker") -> None:
    """Sees that each live schedule has its timer. Any number of workers may do this at once."""
    for name, schedule in _live(worker).items():
        with worker.queries() as queries:
            timer = await queries.stores.run.get(_timer_id(name))
            if timer is None:
                timer, _ = await queries.states.create(_new_timer(name, schedule, worker.now()))
        if timer.schedule and timer.schedule.timing != schedule.timing:
            timer = timer.replace(wake_at=None)  # Whoever claims it now sets it anew.
        await worker.scheduler.wake(job_of(timer, worker.extensions))
        worker.look_for_work()


async def fire(worker: "Worker", timer: RunRecord, scheduler_time: float) -> RunRecord | None:
    """Does what is due for a timer that the worker has claimed. Returns it as it then is, or None if it has gone."""
    state = timer.schedule
    assert state
    now = datetime.fromtimestamp(scheduler_time, UTC)
    schedule = _live(worker).get(state.name)
    if schedule is None:
        with worker.queries() as queries:
            await queries.stores.run.delete(timer)
        return None
    if timer.wake_at and state.timing == schedule.timing:
        if timer.wake_at > now:
            return timer
        run_id = _tick_run_id(state.name, schedule.latest_tick(timer.wake_at, now))
        if schedule.overlap == "skip" and await _would_overlap(worker, state, run_id):
            log.info("Schedule %s skips a tick, as run %s has not ended.", state.name, state.last_run_id)
        else:
            # The run is noted before it starts, so that the next tick knows of it even after a crash in between.
            state = state.replace(last_run_id=run_id)
            timer = await _update(worker, timer, state, timer.wake_at)
            await worker.start_run(run_id, schedule.target, schedule.invoke(worker.policy), cause=run_id)
    return await _update(worker, timer, state.replace(timing=schedule.timing), next(schedule.ticks_after(now)))


async def describe(worker: "Worker") -> list[ScheduleInfo]:
    """The live schedules, by name."""
    found = []
    for name, schedule in sorted(_live(worker).items()):
        with worker.queries() as queries:
            timer = await queries.stores.run.get(_timer_id(name))
            last_run_id = timer.schedule.last_run_id if timer and timer.schedule else None
            last_run = await queries.stores.run.get(last_run_id) if last_run_id else None
        info = ScheduleInfo(
            name=name,
            target=schedule.target,
            timing=schedule.timing,
            next_ticks=list(islice(schedule.ticks_after(worker.now()), TICKS_SHOWN)),
            last_run_id=last_run_id,
        )
        if last_run and not last_run.tombstone:
            info = info.replace(last_run_created=last_run.created, last_run_status=last_run.status)
        found.append(info)
    return found


def _live(worker: "Worker") -> dict[str, Schedule]:
    return {name: each for name, each in worker.extensions.schedules.items() if isinstance(each, Schedule)}


def _timer_id(name: str) -> str:
    """No run's id starts so."""
    return f"_schedule-{name}"


def _new_timer(name: str, schedule: Schedule, now: datetime) -> RunRecord:
    return RunRecord(
        run_id=_timer_id(name),
        root_run_id=_timer_id(name),
        created=now,
        updated=now,
        schedule=ScheduleState(name=name, timing=schedule.timing),
        wake_at=next(schedule.ticks_after(now)),
    )


def _tick_run_id(name: str, tick: datetime) -> str:
    """Such as `digest-20270102T010000Z`."""
    if len(name) > MAX_NAME_IN_RUN_ID:
        name = blake2b(name.encode(), digest_size=12).hexdigest()
    milliseconds = f"-{tick.microsecond // 1000:03d}" if tick.microsecond else ""
    return f"{name}-{tick:%Y%m%dT%H%M%S}Z{milliseconds}"


async def _would_overlap(worker: "Worker", state: ScheduleState, run_id: str) -> bool:
    if state.last_run_id in (None, run_id):
        return False
    with worker.queries() as queries:
        last = await queries.stores.run.get(state.last_run_id or "")
        while last and last.retried_as:
            last = await queries.stores.run.get(last.retried_as)
    return last is not None and not last.is_marker and not last.finished


async def _update(worker: "Worker", timer: RunRecord, state: ScheduleState, wake_at: datetime) -> RunRecord:
    """Raises `Fenced` if another worker has moved the timer on since it was read."""
    with worker.queries() as queries:
        stored = await queries.states.swap(timer, timer.replace(schedule=state, wake_at=wake_at))
    if stored is None:
        raise Fenced(f"Another worker has taken over the schedule {state.name}.")
    return stored
