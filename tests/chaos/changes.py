"""Changes under the other workloads: of the tools' code, which must land, and of a store, which must not."""

from contextlib import suppress

from hotplug import errors
from hotplug.nats.connection import retry
from tests.chaos.findings import Promise
from tests.chaos.workload import Workload


class Swaps(Workload):
    """Gives the workshop's tools new code. `Turns` and `Approvals` check which code their runs got."""

    async def accompany(self):
        for number in self.numbers():
            with suppress(errors.Unavailable, errors.ChangeRefused):
                await self.shop.install(f"v{number + 2}")
                self.stage.revision = (await retry(self.client.status)).revision
                self.findings.seen["swaps of code"] += 1
            await self.rest(12 * self.options.pace)  # Each change of code starts a process on every runtime.


class StoreSwaps(Workload):
    """Tries to point the threads' store at an empty database, without `abandon_data`."""

    promises = (Promise.A_SWAP_LOSES_NO_DATA,)

    async def accompany(self):
        for _ in self.numbers():
            await self._expect_refusal()
            await self.rest(20)

    async def check(self):
        await self._expect_refusal()

    async def _expect_refusal(self):
        empty = {"type": "redis", "url": f"{self.fleet.servers.redis_url}/1"}
        faults = []
        try:
            await self.fleet.apply({"session_stores": {"default": empty}})
            faults.append("it was committed, and left the threads behind")
        except errors.DataLoss:
            pass
        except (errors.Unavailable, errors.ChangeRefused):  # A blow came first, so this was no test.
            return
        self.findings.check(Promise.A_SWAP_LOSES_NO_DATA, "swaps of a store", "a swap of the session store", faults)
