"""Brings the jobs of one process up to date with its plans. In a fleet, a repair does that."""

from hotplug.scheduler.jobs import remaining_job
from hotplug.scheduler.worker import Worker


async def apply_plans(worker: Worker, run_ids: list[str]) -> None:
    for run_id in run_ids:
        with worker.queries() as queries:
            record = await queries.stores.run.get(run_id)
        if record and record.tenant and (job := remaining_job(record, worker.extensions)):
            await worker.scheduler.restore(job, worker.id if record.status == "running" else None)
    worker.look_for_work()
