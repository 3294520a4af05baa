from pydantic_ai import Agent, FunctionToolset, RunContext, Tool
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from tests.plugins.frameworks.apps.common import book, charge, hang, look, reply


async def stream(messages, info):
    questions = [part.content for each in messages for part in each.parts if part.part_kind == "user-prompt"]
    results = [part.content for part in messages[-1].parts if part.part_kind in ("tool-return", "retry-prompt")]
    tools, words = reply(questions, results)
    for index, name in enumerate(tools):
        yield {index: DeltaToolCall(name, "{}")}
    for word in words:
        yield word


async def whose(ctx: RunContext[str]) -> str:
    return ctx.deps


def make():
    return Agent(
        FunctionModel(stream_function=stream, model_name="gpt-4o"),
        tools=[look, hang, whose, Tool(book, requires_approval=True)],
        toolsets=[FunctionToolset([charge])],
    )
