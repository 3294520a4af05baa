"""The errors of openai-agents' tools, and its tools that are not functions."""

import agents
import pytest
from openai.types import responses
from openai.types.responses.response_output_item import LocalShellCall

from tests.plugins.frameworks.apps import hosting_object, openai_agents
from tests.plugins.frameworks.apps.common import charge, effects, failing, use
from tests.plugins.frameworks.test_particulars import answering


@pytest.mark.parametrize(
    ("options", "told"),
    [({}, "An error occurred"), ({"failure_error_function": lambda context, error: "Sorry."}, "Sorry.")],
)
async def test_an_error_that_the_sdk_handles_shows_in_events_and_executions(registry, options, told):
    agent = openai_agents.calling("charge", tools=[agents.function_tool(charge, **options)])
    await registry.apply(hosting_object("openai_agents", agent) | {"execution_stores": {"default": {"type": "memory"}}})
    failing.add("charge")
    run = await registry.agent("main").start("Go")
    (failure,) = [event.payload async for event in run.events() if event.kind == "tool.failed"]

    assert told in await run.result()
    assert "The bank is closed" in failure["error"]["message"]
    (execution,) = await registry.extensions.default("execution_store").executions(run.run_id)
    assert execution.error.code == "tool_error"


async def test_a_tools_guardrail_is_not_asked_again_after_a_pause(registry):
    @agents.tool_input_guardrail
    def strict(data):
        return agents.ToolGuardrailFunctionOutput.reject_content(use("guardrail"))

    tools = [agents.function_tool(charge, tool_input_guardrails=[strict]), openai_agents.make().tools[-1]]
    await registry.apply(hosting_object("openai_agents", openai_agents.calling("charge", "book", tools=tools)))
    assert "guardrail done" in await answering(await registry.agent("main").start("Go"), bool)
    assert (effects["guardrail"], effects["charge"]) == (1, 0)


class Editor:
    def create_file(self, operation):
        return agents.ApplyPatchResult(output=use("local"))


class Screen(agents.Computer):
    def screenshot(self):
        return "local done"

    def click(self, x, y, button):
        use("local")

    double_click = scroll = type = wait = move = keypress = drag = None


def shell(request):
    return agents.ShellResult([agents.ShellCommandOutput(stdout=use("local"))])


IDS = {"id": "i", "call_id": "c", "status": "completed"}
SHELL_CALL = responses.ResponseFunctionShellToolCall(type="shell_call", action={"commands": ["ls"]}, **IDS)
CLICK = responses.ResponseComputerToolCall(
    type="computer_call", action={"type": "click", "x": 1, "y": 2, "button": "left"}, pending_safety_checks=[], **IDS
)
LOCAL_TOOLS = {
    "custom": (
        agents.CustomTool("note", "", lambda context, text: use("local")),
        responses.ResponseCustomToolCall(type="custom_tool_call", name="note", input="Hi", call_id="c"),
    ),
    "local shell": (
        agents.LocalShellTool(lambda request: use("local")),
        LocalShellCall(type="local_shell_call", action={"type": "exec", "command": ["ls"], "env": {}}, **IDS),
    ),
    "shell": (agents.ShellTool(shell), SHELL_CALL),
    "patch": (
        agents.ApplyPatchTool(Editor()),
        responses.ResponseApplyPatchToolCall(
            type="apply_patch_call", operation={"type": "create_file", "path": "a", "diff": "+a"}, **IDS
        ),
    ),
    "computer": (agents.ComputerTool(Screen()), CLICK),
    "made computer": (agents.ComputerTool(lambda run_context: Screen()), CLICK),
}


@pytest.mark.parametrize("kind", LOCAL_TOOLS)
async def test_a_tool_that_is_no_function_runs_once_through_a_pause_and_a_backtest(registry, kind):
    tool, call = LOCAL_TOOLS[kind]
    agent = openai_agents.calling(call, "book", tools=[tool, openai_agents.make().tools[-1]])
    await registry.apply(hosting_object("openai_agents", agent))
    assert "local done" in await answering(await registry.agent("main").start("Go", thread_id="t"), bool)
    report = await registry.backtest(hosting_object("openai_agents", agent, description="Changed."))
    assert (report.unrecorded if kind == "made computer" else report.same, effects["local"]) == (1, 1)


async def test_the_approval_of_a_shell_call_shows_its_commands(registry):
    agent = openai_agents.calling(SHELL_CALL, tools=[agents.ShellTool(shell, needs_approval=True)])
    await registry.apply(hosting_object("openai_agents", agent))
    run = await registry.agent("main").start("Go")
    (question,) = (await run.wait()).interrupts
    assert (question.payload["tool"], question.payload["arguments"]["commands"], effects["local"]) == (
        "shell",
        ["ls"],
        0,
    )
    assert "local done" in await answering(run, bool)
