from itertools import takewhile
from uuid import uuid4

import agents
from agents import Agent, RunContextWrapper, function_tool
from agents.testing import ScriptedModel, assistant_message, function_call

from tests.plugins.frameworks.apps.common import book, charge, hang, look, reply

agents.set_tracing_disabled(True)


class Model(agents.Model):
    model = "gpt-4o"

    async def get_response(self, *args, **kwargs):
        raise NotImplementedError

    def stream_response(self, instructions, input, *args, **kwargs):
        questions = [item["content"] for item in input if item.get("role") == "user"]
        results = [item["output"] for item in takewhile(lambda item: "output" in item, reversed(input))]
        tools, words = reply(questions, results[::-1])
        calls = [function_call(name, "{}", call_id=uuid4().hex) for name in tools]
        usage = agents.Usage(requests=1, input_tokens=50, output_tokens=5)
        script = ScriptedModel([calls or [assistant_message("".join(words))]], default_usage=usage)
        return script.stream_response(instructions, input, *args, **kwargs)


async def whose(ctx: RunContextWrapper[str]) -> str:
    return ctx.context


def make(name="bank", **options):
    tools = [function_tool(each, failure_error_function=None) for each in (look, charge, hang, whose)]
    return Agent(
        name,
        model=Model(),
        tools=[*tools, function_tool(book, needs_approval=True, failure_error_function=None)],
        **options,
    )
