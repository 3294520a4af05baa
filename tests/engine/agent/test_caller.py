"""Tools that the caller defines and runs, and a caller's output schema."""

import pytest

from hotplug import Agent
from hotplug.errors import Cancelled, InvalidOutput, InvalidRequest
from hotplug.testkit import Clock, ScriptedModel, TestRegistry, fake_tool, tool_call

LOCATE = {"name": "locate", "parameters": {"type": "object", "properties": {"exact": {"type": "boolean"}}}}
TOTAL = {"type": "object", "required": ["total"]}


def built(model, *, lookup=None, clock=None, **fields):
    builder = TestRegistry(clock=clock).with_model("default", model).with_tool(lookup or fake_tool("lookup"))
    return builder.with_agent(Agent(tools=["lookup"], **fields), "support").build()


async def test_a_call_pauses_the_run_and_the_answer_is_its_result():
    lookup = fake_tool("lookup")
    model = ScriptedModel([tool_call("lookup"), tool_call("locate", exact=True)], "In {{result}}.")
    async with built(model, lookup=lookup) as registry:
        run = await registry.agent("support").start("Where?", config={"caller_tools": [LOCATE]})
        [call] = (await run.wait()).interrupts
        assert call.is_tool_call
        assert (call.payload["tool"], call.payload["arguments"]) == ("locate", {"exact": True})

        await run.resume({call.id: "Oslo"})

        assert await run.result() == "In Oslo."
        assert len(lookup.calls) == 1
        kinds = [event.kind async for event in run.events() if event.payload.get("name") == "locate"]
        assert kinds == ["tool.started", "tool.completed"]


async def test_the_model_hears_of_bad_arguments_and_of_the_callers_error():
    model = ScriptedModel(tool_call("locate", exact="very"), tool_call("locate"), "Sorry.")
    async with built(model) as registry:
        run = await registry.agent("support").start("Where?", config={"caller_tools": [LOCATE]})
        [call] = (await run.wait()).interrupts
        await run.resume({call.id: {"error": "No signal."}})
        await run.result()

    invalid, failed = (message for message in model.requests[-1].messages if message.is_error)
    assert "exact" in invalid.text
    assert "No signal." in failed.text


async def test_a_run_whose_caller_has_left_is_cancelled():
    clock = Clock()
    async with built(ScriptedModel(tool_call("locate")), clock=clock) as registry:
        run = await registry.agent("support").start("Where?", config={"caller_tools": [LOCATE | {"timeout": "1h"}]})
        await run.wait()
        await clock.advance("1h")
        with pytest.raises(Cancelled, match="no result for locate"):
            await run.result()


async def test_a_required_call_is_asked_for_again():
    config = {"caller_tools": [LOCATE], "tool_choice": "required"}
    async with built(ScriptedModel("Here.", tool_call("locate"), "In Oslo.", "No.", "No.", "No.")) as registry:
        run = await registry.agent("support").start("Where?", config=config)
        [call] = (await run.wait()).interrupts
        await run.resume({call.id: "Oslo"})
        assert await run.result() == "In Oslo."
        with pytest.raises(InvalidOutput, match="made none"):
            await registry.agent("support").invoke("Where?", config=config)


async def test_the_answer_fits_the_callers_schema_and_follows_its_instructions():
    model = ScriptedModel("Five.", {"total": 5})
    async with built(model, instructions="Add.") as registry:
        config = {"output_schema": TOTAL, "instructions": "Be brief."}
        assert await registry.agent("support").invoke("2 + 3", config=config) == {"total": 5}

    assert model.requests[0].messages[0].text.startswith("Add.\n\nBe brief.")


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"caller_tools": [{"name": "lookup"}]}, "of its own. Rename"),
        ({"caller_tools": [LOCATE, LOCATE]}, "Two tools"),
        ({"caller_tools": [{"name": "a", "parameters": {"$ref": "#/$defs/gone"}}]}, "lacks"),
        ({"tool_choice": "required"}, "no `caller_tools`"),
        ({"output_schema": {"type": "array"}}, "output_schema of its own"),
        ({"output_schema": {"type": "thing"}}, "Not a valid JSON Schema"),
    ],
)
async def test_what_cannot_be_honoured_is_refused(config, cause):
    async with built(ScriptedModel(), output_schema=TOTAL) as registry:
        with pytest.raises(InvalidRequest, match=cause):
            await registry.agent("support").invoke("Hello", config=config)


async def test_an_agent_in_code_refuses_them():
    async def echo(input, ctx):
        return input

    async with TestRegistry().with_agent(echo).build() as registry:
        with pytest.raises(InvalidRequest, match="cannot take `caller_tools`"):
            await registry.agent("echo").invoke("Hello", config={"caller_tools": [LOCATE]})
