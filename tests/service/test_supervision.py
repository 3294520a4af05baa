"""A background loop that dies is restarted, and its replica is unready meanwhile."""

import asyncio

import pytest

from hotplug.service.service import Service
from hotplug.support.tasks import cancel_and_wait
from hotplug.types.errors import PermissionDenied
from hotplug.types.settings import Settings
from tests.harness import eventually


@pytest.fixture
async def service():
    service = Service("runtime", Settings())
    await service.check()
    yield service
    await service.tasks.aclose()


@pytest.mark.parametrize("error", [PermissionDenied("Not allowed."), asyncio.CancelledError()])
async def test_a_loop_that_dies_is_restarted_and_the_replica_is_unready_meanwhile(service, error, caplog):
    ready_at_each_start = []

    async def loop():
        ready_at_each_start.append(service.ready)
        if len(ready_at_each_start) < 3:
            raise error
        await asyncio.Future()

    service.supervise("sweep", loop)
    await eventually(lambda: len(ready_at_each_start) == 3 and service.ready)

    assert ready_at_each_start == [True, False, False]
    assert caplog.text.count("The loop 'sweep' failed") == 2


async def test_passing_checks_do_not_hide_a_dead_loop_and_stopping_it_clears_the_problem(service):
    async def loop():
        raise PermissionDenied("Not allowed.")

    task = service.supervise("sweep", loop)
    await eventually(lambda: not service.ready)
    await service.check()
    assert "Not allowed." in service.state().problem

    await cancel_and_wait(task)
    assert service.ready


async def test_a_loop_that_returns_has_finished(service):
    runs = []

    async def loop():
        runs.append(1)

    await service.supervise("once", loop)

    assert (runs, service.ready) == ([1], True)
