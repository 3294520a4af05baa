"""A pydantic-ai agent that knows nothing of Hotplug. Put your own model in place of `TestModel`."""

from pydantic_ai import Agent
from pydantic_ai.models.test import TestModel

agent = Agent(TestModel(custom_output_text="It is sunny in Paris."), instructions="Tell the weather.")


@agent.tool_plain
def weather(city: str) -> str:
    """The weather in a city."""
    return f"It is sunny in {city}."
