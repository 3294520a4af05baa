"""A live worker's service in the test's own process."""

import socket
import sys
from contextlib import aclosing, asynccontextmanager, closing

from hotplug.service.worker_service import WorkerService
from hotplug.supervisor.messages import StartWorker, Welcome


@asynccontextmanager
async def lone_worker(nats, name="runtime"):
    """No supervisor answers it, so it can build only revisions that have no code."""
    own, supervisors = socket.socketpair()
    service = WorkerService(name, nats.settings, own, last_run_file=-1)
    service.welcome = Welcome(service.id, service.worker_id, StartWorker("live", sys.executable, b""))
    service.nats = nats
    with supervisors, closing(service.supervisor):
        async with aclosing(service.tasks):
            yield service
