"""What must hold while a fleet's store is full, whichever store that is."""

from dataclasses import dataclass

import pytest

from hotplug import errors
from hotplug.events.run import Run
from tests.harness.workshop import Workshop


async def shortages(shop):
    return " ".join((await shop.client.status()).shortages)


@dataclass
class RunsInFlight:
    """A run in each state that a store may find it in as it fills."""

    shop: Workshop
    paused: Run
    later: Run
    working: Run
    cancelled: Run

    @classmethod
    async def start(cls, shop):
        runs = cls(
            shop,
            paused=await shop.start("refund"),
            later=await shop.start("quick", delay="1h"),
            working=await shop.start("gate", "quick", thread_id="working"),
            cancelled=await shop.start("gate"),
        )
        await runs.paused.wait()
        await shop.at_gate(runs.working)
        await shop.at_gate(runs.cancelled)
        return runs

    async def check_that_all_end(self):
        """The working run fails, as it cannot store its next step. The others can be cancelled."""
        self.shop.open(self.working)
        for run in (self.paused, self.later, self.cancelled):
            await run.cancel()
            with pytest.raises(errors.Cancelled):
                await run.result()
        with pytest.raises(errors.LimitExceeded, match="is full"):
            await self.working.result()
