"""The main job with a real model. Opt in with a server that speaks Chat Completions:

transformers serve --port 8000 &
HOTPLUG_TEST_MODEL_URL=http://127.0.0.1:8000/v1 make test ARGS=tests/fleet/test_real_model.py
"""

import os

import pytest

from tests.fleet.test_main_job import ask, audited, watch
from tests.harness import Fleet

URL = os.environ.get("HOTPLUG_TEST_MODEL_URL")
MODEL = os.environ.get("HOTPLUG_TEST_MODEL", "HuggingFaceTB/SmolLM2-135M-Instruct")


@pytest.mark.skipif(not URL, reason="set HOTPLUG_TEST_MODEL_URL to run it")
async def test_a_real_models_tokens_are_streamed_stored_and_published(servers, tmp_path):
    async with Fleet(servers, tmp_path, runtimes=2, publishers=1) as fleet:
        fleet.write("tools.py", 'def add(a: int, b: int) -> int:\n    "Adds two numbers."\n    return a + b\n')
        name = fleet.namespace
        audit = {
            "type": "jetstream",
            "stream": f"AUDIT_{name}",
            "subject": f"audit-{name}",
            "filter": {"kinds": ["run.*"]},
        }
        await fleet.apply(
            {
                "chat_providers": {"default": {"type": "openai", "base_url": URL, "model": MODEL}},
                "tools": {"add": {"type": "python", "target": "tools.py:add"}},
                "agents": {"real": {"instructions": "Answer in one short sentence.", "tools": ["add"]}},
                "event_publishers": {"audit": audit},
            }
        )

        events = await watch(fleet, "real", "agent.real", {"input": "What is the capital of France?", "run_id": "real"})

        deltas = [event["payload"]["text"] for event in events if event["kind"] == "model.delta"]
        assert events[-1]["kind"] == "run.completed", events[-1]
        assert len(deltas) > 1
        assert "".join(deltas) == events[-1]["payload"]["output"]
        assert "Paris" in events[-1]["payload"]["output"]
        assert (await ask(fleet, "runs.events", run_id="real"))["events"] == events
        assert await audited(fleet, "real") == [events[0], events[-1]]
