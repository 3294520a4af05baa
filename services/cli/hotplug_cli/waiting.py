"""The commands that signal runs and list schedules."""

from hotplug import Client
from hotplug.types.base import json_or_text
from hotplug.types.schedules import ScheduleInfo, Schedules
from hotplug_cli.output import Output, table


async def signal(output: Output, run_id: str, name: str, value: str | None, key: str | None) -> None:
    async with Client() as client:
        info = await client.signal(run_id, name, None if value is None else json_or_text(value), key=key)
    if info.component is None:
        said = f"No runtime has seen a run {run_id}. The signal is kept for an invoke with that id."
    else:
        said = f"Run {info.run_id} has the signal."
    output.result(info, lambda: said)


async def schedules(output: Output) -> None:
    async with Client() as client:
        found = await client.schedules()
    headings = ("schedule", "invokes", "when", "next ticks", "last run")
    output.result(Schedules(schedules=found), lambda: table(headings, map(_row, found)))


def _row(schedule: ScheduleInfo) -> tuple[str | None, ...]:
    ticks = "\n".join(f"{tick.astimezone():%Y-%m-%d %H:%M:%S %Z}" for tick in schedule.next_ticks)
    return schedule.name, schedule.target, schedule.timing, ticks, schedule.last_run_id
