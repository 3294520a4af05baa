"""pydantic-ai's own suite for durable execution engines."""

import pytest
from pydantic_ai.durable_exec.conformance import DurableEngineSuite, EngineRun

from hotplug import Registry
from hotplug.engine.code.agent import run_code
from hotplug.engine.code.hosted import HostedRun
from hotplug.plugins.frameworks.outages import outage_of
from hotplug.plugins.frameworks.pydantic_ai import Durability
from hotplug.types.policy import Limits


class Engine:
    """Recovers a run with an attempt that has the steps which the first had recorded up to some point."""

    name = "Hotplug"

    def durability(self):
        return Durability()

    async def run(self, agent, prompt):
        self.agent, self.prompt = agent, prompt
        return await self._attempt([])

    async def recover(self, run, *, after=None):
        results = [index for index, step in enumerate(self.steps) if step.kind == "result"]
        return await self._attempt(self.steps if after is None else self.steps[: results[after - 1] + 1])

    async def _attempt(self, recorded):
        outcome = None

        async def host(input, ctx):
            scope, steps = ctx.scope, []
            journal = scope.tree.journal
            add_step = journal.add_step
            journal.add_step = lambda step, line=None: (steps.append(step), add_step(step, line))
            for step in recorded:
                journal.add_step(step)

            async def replayed(input, ctx):
                nonlocal outcome
                with HostedRun(ctx, "pydantic_ai", {}, Limits(), outage_of).running():
                    try:
                        outcome = (await self.agent.run(self.prompt)).output
                    except Exception as error:
                        outcome = error

            await run_code(scope, replayed, None)
            if not recorded:
                self.steps = list(steps)
            return [[step.key, step.error is not None] for step in steps if step.kind == "result"]

        async with Registry() as registry:
            await registry.register_agent("host", host)
            results = await registry.agent("host").invoke(None)
        units = tuple(key for key, has_failed in results if not has_failed)
        return EngineRun("run", outcome, units=units, failed=tuple(key for key, has_failed in results if has_failed))


class TestHotplug(DurableEngineSuite):
    @pytest.fixture
    def engine(self):
        return Engine()
