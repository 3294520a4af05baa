"""The `run.waiting` event of a run that was invoked with `delay` or `start_at`.

Such a run has no log until it starts, which keeps a million of them small. So this one event is made from the record.
"""

from hotplug.engine.scope import span_id
from hotplug.types.events import Event, RunRef
from hotplug.types.runs import RunRecord, Waiting


def delay_event(record: RunRecord) -> Event:
    """It belongs to attempt 0, and so comes before all that the run logs."""
    run_id = record.run_id
    return Event(
        id=f"{run_id}.0.1",
        attempt=0,
        seq=1,
        time=record.created,
        kind="run.waiting",
        level="info",
        component=record.component,
        revision=0,
        run=RunRef(run_id=run_id, root_run_id=run_id, thread_id=record.thread_id, span_id=span_id(record, "")),
        tags=record.tags,
        metadata={},
        payload=Waiting(reason="start", until=record.delayed_until).model_dump(mode="json"),
    )
