"""An agent of each framework is crashed before and after each store write and each publish, and then carried on."""

import json
from collections import Counter
from itertools import count

import pytest

from hotplug import Manifest
from hotplug.types.ids import Position
from tests.engine.test_crash_points import KINDS, Life, World
from tests.plugins.frameworks.apps import APPS, hosting
from tests.plugins.frameworks.apps.common import effects


class HostingWorld(World):
    input = "charge look"

    def register(self, extensions):
        extensions.agents.register("main", self.stores.get("agent:main"))

    async def check(self):
        """Whether the charge was cut short."""
        with self.process(Life(None)).queries() as queries:
            record = await queries.get(self.run_id)
            log = [json.loads(line) for line in (await queries.events(self.run_id, Position())).lines]
        assert record.status == "completed", record.error
        assert record.output.startswith("Turn 1: ")
        assert record.output.endswith(", look done")

        is_unknown = "outcome_unknown" in record.output
        assert effects["charge"] <= 1 if is_unknown else effects["charge"] == 1
        closed = Counter(event["kind"] for event in log)
        assert (closed["tool.completed"], closed["tool.failed"]) == (2 - is_unknown, is_unknown)
        used = [event["payload"]["usage"]["input_tokens"] for event in log if event["kind"] == "model.completed"]
        assert record.usage.input_tokens == sum(used)
        return is_unknown


@pytest.mark.parametrize("app", APPS)
async def test_a_run_goes_on_after_a_crash_at_any_point(app):
    stores = {f"{kind}s": {"default": {"type": "memory"}} for kind in KINDS}
    manifest = Manifest(stores | hosting(app, tools={"look": {"idempotent": True}}))
    unknown = []
    async with await manifest.into_extensions() as extensions:
        for point in count():
            effects.clear()
            world = HostingWorld(extensions)
            if await world.deliver(dies_at=point):
                break
            assert await world.deliver()
            unknown.append(await world.check())

    assert point > 30
    assert any(unknown)
    assert not all(unknown)
