from pathlib import Path

import pytest

from hotplug.testkit import EventRecorder, TestRegistry

EXAMPLES = Path(__file__).parents[3] / "examples"


@pytest.mark.parametrize("example", ["langgraph", "openai_agents", "pydantic_ai"])
async def test_an_unchanged_agent_of_another_library_streams_its_tokens(example):
    recorder = EventRecorder()
    builder = TestRegistry().with_manifest(EXAMPLES / example / "hotplug.yaml").with_listener(recorder)
    async with builder.build() as registry:
        for _ in range(2):
            answer = await registry.agent("forecaster").invoke("What is the weather in Paris?", thread_id="t")
            assert answer == "It is sunny in Paris."
    deltas = [event.payload["text"] for event in recorder.matching("model.delta")]
    assert "".join(deltas) == "It is sunny in Paris." * 2
    if example != "openai_agents":  # Its stand-in model sends its text in one piece.
        assert len(deltas) == 10
    assert recorder.matching("tool.completed")
    assert "hotplug" not in (EXAMPLES / example / "agent.py").read_text()
