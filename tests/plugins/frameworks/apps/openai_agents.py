from itertools import takewhile
from uuid import uuid4

import agents
from agents import Agent, RunContextWrapper, function_tool
from agents.testing import ScriptedModel, assistant_message, function_call

from tests.plugins.frameworks.apps.common import book, charge, effects, hang, look, reply

agents.set_tracing_disabled(True)


class Model(agents.Model):
    model = "gpt-4o"

    async def get_response(self, system_instructions, input, *args, **kwargs):
        return await self.script(input).get_response(system_instructions, input, *args, **kwargs)

    def stream_response(self, instructions, input, *args, **kwargs):
        return self.script(input).stream_response(instructions, input, *args, **kwargs)

    def script(self, input):
        return ScriptedModel(
            [self.answer(input)], default_usage=agents.Usage(requests=1, input_tokens=50, output_tokens=5)
        )

    def answer(self, input):
        questions = [item["content"] for item in input if item.get("role") == "user"]
        results = [item["output"] for item in takewhile(lambda item: "output" in item, reversed(input))]
        tools, words = reply(questions, results[::-1])
        calls = [function_call(name, "{}", call_id=uuid4().hex) for name in tools]
        return calls or [assistant_message("".join(words))]


class Calling(Model):
    """Makes the calls that it is given, whatever it is asked, and then says what they gave."""

    def __init__(self, name, calls):
        self.name, self.calls = name, calls

    def stream_response(self, *args, **kwargs):
        raise NotImplementedError  # `ScriptedModel` streams only some kinds of call.

    def answer(self, input):
        effects["model"] += 1
        results = [item["output"] for item in takewhile(lambda item: "output" in item, reversed(input))]
        if results and "assistant" not in str(results):  # That would be the result of a handoff.
            return [assistant_message(f"{self.name}: {', '.join(map(str, reversed(results)))}")]
        return [
            function_call(each, "{}", call_id=uuid4().hex) if isinstance(each, str) else each for each in self.calls
        ]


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


def calling(*calls, name="bank", **changes):
    return make(name).clone(model=Calling(name, calls), **changes)
