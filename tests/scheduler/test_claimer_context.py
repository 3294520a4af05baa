from contextvars import ContextVar
from math import inf

from hotplug.scheduler.claiming import Claimer
from hotplug.support.tasks import Tasks


async def test_a_claim_does_not_see_the_context_of_the_run_that_asked_for_it():
    place, seen, tasks = ContextVar("place", default="nowhere"), [], Tasks()

    async def claim():
        seen.append(place.get())
        return inf

    claimer = Claimer(claim, tasks)
    place.set("inside a run")
    claimer.request()
    await tasks.join()
    assert seen == ["nowhere"]
