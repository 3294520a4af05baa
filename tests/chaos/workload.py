"""What all the workloads of a storm share."""

import asyncio
import json
import random
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import count, takewhile

from hotplug.nats.connection import retry
from tests.chaos.findings import Findings
from tests.harness.workshop import Workshop


@dataclass(frozen=True)
class Options:
    """How large a storm is."""

    runs: int = 10_000
    at_once: int = 256
    """How many threads send those runs at a time."""
    rollouts: int = 6
    seconds: float = 45
    """The least time that a storm lasts."""
    pace: float = 1
    """Multiplies the pauses between blows and between changes of code. A small machine then spends less on restarts."""
    patience: float = 240
    """Seconds after which something that should have ended counts as stuck."""
    seed: int = 1


@dataclass
class Stage:
    """One fleet in one storm."""

    shop: Workshop
    options: Options
    findings: Findings
    closing: AsyncExitStack
    """For what must stay open as long as the fleet does."""
    calm: asyncio.Event = field(default_factory=asyncio.Event)
    """Set when the storm is over. Each workload then finishes what it has begun."""
    revision: int = 0
    """The latest revision whose swap of code has returned."""


class Workload:
    """One way of using a fleet while it is struck, with the checks of what came of it."""

    promises = ()
    """Those that it checks."""

    def __init__(self, stage):
        self.stage = stage
        self.shop = stage.shop
        self.fleet = stage.shop.fleet
        self.client = stage.shop.client
        self.options = stage.options
        self.findings = stage.findings
        self.chance = random.Random(f"{type(self).__name__}-{stage.options.seed}")

    async def prepare(self):
        """Writes its code, and returns its part of the manifest that the storm applies."""
        return {}

    async def install(self):
        """After that, and before the first blow."""

    async def lead(self):
        """Work of a set size. The storm lasts until this is done."""

    async def accompany(self):
        """Work that goes on for as long as the storm does."""

    async def check(self):
        """After the storm, once every service is ready again."""

    @property
    def is_calm(self):
        return self.stage.calm.is_set()

    def numbers(self):
        """0, 1, 2 and so on until the storm is over, for numbering rounds of work. There is always a 0."""
        return takewhile(lambda number: number == 0 or not self.is_calm, count())

    async def rest(self, seconds):
        """Sleeps, but not past the end of the storm."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self.stage.calm.wait(), seconds)

    @asynccontextmanager
    async def in_time(self, promise, what):
        """Gives up on a block that is stuck, which breaks the promise."""
        try:
            async with asyncio.timeout(self.options.patience) as limit:
                yield
        except TimeoutError:
            if not limit.expired():
                raise
            self.findings.check(promise, "stuck", what, [f"it was stuck for {self.options.patience:g} s"])

    async def invoke(self, name, input, *, run_id, **options):
        """Sends it until the queue has it. The id makes that safe."""
        return await retry(partial(self.client.invoke, name, input, run_id=run_id, **options))

    async def start(self, *rounds, run_id, **options):
        """The same for a run of the workshop's agent."""
        return await retry(partial(self.shop.start, *rounds, run_id=run_id, **options))

    async def list_runs(self, **filters):
        """All that match. A page may be short, or even empty, and still not be the last."""
        runs, after = [], None
        while True:
            page = await retry(partial(self.client.runs, after=after, limit=1000, **filters))
            runs += page.runs
            if (after := page.next) is None:
                return runs

    async def ask(self, subject, **body):
        """A plain NATS request, with no code of Hotplug's in between."""
        reply = await self.fleet.nats.request(subject, json.dumps(body).encode(), 60)
        return json.loads(reply.data)

    async def ask_api(self, request, **body):
        return await self.ask(f"{self.fleet.namespace}.api.{request}", **body)


async def until(condition):
    """Polls an async condition. Unlike `eventually` it has no limit of its own, and is for use with `in_time`."""
    while not await retry(condition):
        await asyncio.sleep(0.2)


async def for_each(items, work, at_once):
    """Awaits `work(item)` for all of them, so many at a time."""
    remaining = iter(items)

    async def work_through():
        for item in remaining:
            await work(item)

    async with asyncio.TaskGroup() as group:
        for _ in range(at_once):
            group.create_task(work_through())
