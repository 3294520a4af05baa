"""An openai-agents agent that knows nothing of Hotplug. Put your own model's name in place of `DemoModel()`."""

import re
from collections.abc import AsyncIterator
from typing import Any
from uuid import uuid4

from agents import Agent, Model, ModelResponse, function_tool
from agents.testing import ScriptedModel, assistant_message, function_call


@function_tool
def weather(city: str) -> str:
    """The weather in a city."""
    return f"It is sunny in {city}."


class DemoModel(Model):
    """Asks for the weather in the question's last word, then repeats the answer."""

    def _script(self, input: Any) -> ScriptedModel:
        last = input[-1]
        if "output" in last:
            return ScriptedModel([[assistant_message(last["output"])]])
        city = re.findall(r"\w+", last["content"])[-1]
        return ScriptedModel([[function_call("weather", {"city": city}, call_id=uuid4().hex)]])

    async def get_response(self, system_instructions: Any, input: Any, *args: Any, **kwargs: Any) -> ModelResponse:
        return await self._script(input).get_response(system_instructions, input, *args, **kwargs)

    def stream_response(self, system_instructions: Any, input: Any, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        return self._script(input).stream_response(system_instructions, input, *args, **kwargs)


agent = Agent("Forecaster", instructions="Tell the weather.", model=DemoModel(), tools=[weather])
