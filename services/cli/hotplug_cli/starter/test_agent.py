"""`pip install pytest`, then `pytest`. It needs no servers and no key, whichever model the manifest names."""

import asyncio
from pathlib import Path

from hotplug.testkit import EventRecorder, ScriptedModel, TestRegistry, tool_call

MANIFEST = Path(__file__).with_name("hotplug.yaml")


async def ask_support(question: str, model: ScriptedModel, recorder: EventRecorder) -> object:
    builder = TestRegistry().with_manifest(MANIFEST).with_model("default", model).with_listener(recorder)
    async with builder.build() as registry:
        return await registry.agent("support").invoke(question)


def test_the_agent_looks_the_order_up_before_it_answers() -> None:
    model = ScriptedModel(tool_call("order_status", order_id=7), "It is on its way.")
    recorder = EventRecorder()

    answer = asyncio.run(ask_support("Where is order 7?", model, recorder))

    assert answer == "It is on its way."
    recorder.saw("tool.completed", "tool:order_status", output="Order 7 is on its way.").saw("agent.completed")
