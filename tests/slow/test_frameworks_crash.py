"""An agent of each framework is crashed before and after each store write, and then carried on."""

import asyncio
import json
from itertools import count

import agents
import pytest
from agents.testing import function_call

from hotplug import Manifest
from hotplug.types.ids import Position
from tests.engine.test_crash_points import KINDS, Life, World
from tests.plugins.frameworks.apps import APPS, hosting, hosting_object, openai_agents
from tests.plugins.frameworks.apps.common import effects, use


class HostingWorld(World):
    input = "charge look book"
    once = ("charge", "book")
    has_nested_agent = False
    """Its tokens have no events."""

    def process(self, life):
        """A crash at a publish leaves the same steps as one at the write before it. The engine's test has those."""
        around = life.around
        life.around = lambda work, *args: asyncio.sleep(0) if work == self._publish else around(work, *args)
        return super().process(life)

    def register(self, extensions):
        extensions.agents.register("main", self.stores.get("agent:main"))

    async def record(self):
        with self.process(Life(None)).queries() as queries:
            return await queries.get(self.run_id)

    async def approve(self):
        with self.process(Life(None)).queries() as queries:
            record = await queries.states.get(self.run_id)
            await queries.states.answer(record, {question.id: True for question in record.interrupts})

    async def check(self):
        """Whether a call was cut short."""
        record = await self.record()
        with self.process(Life(None)).queries() as queries:
            log = [json.loads(line) for line in (await queries.events(self.run_id, Position())).lines]
        assert record.status == "completed", record.error

        failures = [event["payload"] for event in log if event["kind"] == "tool.failed"]
        assert all(each["error"]["code"] == "outcome_unknown" for each in failures)
        cut_short = {each["name"] for each in failures}
        for tool in self.once:
            assert effects[tool] <= 1 if cut_short & {tool, "helper"} else effects[tool] == 1
        for tool in ("charge", "book"):
            assert ("outcome_unknown" if cut_short & {tool, "helper"} else f"{tool} done") in record.output
        used = [event["payload"]["usage"]["input_tokens"] for event in log if event["kind"] == "model.completed"]
        assert (
            record.usage.input_tokens >= sum(used) if self.has_nested_agent else record.usage.input_tokens == sum(used)
        )
        return bool(cut_short)


async def crash_at_every_point(entry, **traits):
    """The run pauses once for an approval. It is crashed at each point before that, and then at each after it."""
    stores = {f"{kind}s": {"default": {"type": "memory"}} for kind in KINDS}
    unknown = []
    async with await Manifest(stores | entry).into_extensions() as extensions:
        for crashes_after_the_pause in (False, True):
            for point in count():
                effects.clear()
                world = HostingWorld(extensions)
                vars(world).update(traits)
                if crashes_after_the_pause:
                    assert await world.deliver()
                    await world.approve()
                if await world.deliver(dies_at=point):
                    break
                assert await world.deliver()
                if (await world.record()).status == "interrupted":
                    assert not crashes_after_the_pause, "it asked again"
                    assert not effects["book"]
                    await world.approve()
                    assert await world.deliver()
                unknown.append(await world.check())
            assert point > 7

    assert any(unknown)
    assert not all(unknown)


@pytest.mark.parametrize("app", APPS)
async def test_a_run_with_a_pause_goes_on_after_a_crash_at_any_point(app):
    await crash_at_every_point(hosting(app, tools={"look": {"idempotent": True}}))


@pytest.mark.parametrize("is_built_by_hand", [False, True])
async def test_so_does_one_with_a_handoff(is_built_by_hand):
    billing = openai_agents.calling("charge", "book", name="billing")

    async def choose(context, arguments):
        use("transfer")
        return billing

    if is_built_by_hand:
        handoff = agents.Handoff("transfer", "", {}, choose, "billing")
    else:
        handoff = agents.handoff(billing, tool_name_override="transfer", on_handoff=lambda context: use("transfer"))
    triage = openai_agents.calling("transfer", name="triage", tools=[], handoffs=[handoff])
    await crash_at_every_point(hosting_object("openai_agents", triage), once=("transfer", "charge", "book"))


async def test_so_does_one_whose_agent_as_a_tool_pauses():
    helper = openai_agents.calling("charge", "book").as_tool("helper", "")
    agent = openai_agents.calling(function_call("helper", {"input": "Go"}, call_id="c"), tools=[helper])
    await crash_at_every_point(hosting_object("openai_agents", agent), has_nested_agent=True)
