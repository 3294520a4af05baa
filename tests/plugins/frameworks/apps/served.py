"""Each framework's agent on a model that is behind HTTP, through the real OpenAI client."""

import agents
import pydantic_ai
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, convert_to_openai_messages
from langchain_core.outputs import ChatGeneration, ChatResult
from openai import AsyncOpenAI
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from tests.plugins.frameworks.apps import common
from tests.plugins.providers.server import KEY

TYPES = ("pydantic_ai", "openai_agents", "langgraph")


def client_of(server):
    return AsyncOpenAI(base_url=server.url, api_key=KEY, max_retries=0)


class LangChainModel(BaseChatModel):
    client: AsyncOpenAI
    model: str = "m"
    _llm_type = "served"

    def bind_tools(self, tools, **kwargs):
        return self

    def _generate(self, *args, **kwargs):
        raise NotImplementedError

    async def _agenerate(self, messages, *args, **kwargs):
        sent = convert_to_openai_messages(messages)
        async with self.client.chat.completions.stream(model=self.model, messages=sent) as stream:
            answer = (await stream.get_final_completion()).choices[0].message
        calls = [{"id": each.id, "name": each.function.name, "args": {}} for each in answer.tool_calls or ()]
        return ChatResult(generations=[ChatGeneration(message=AIMessage(answer.content or "", tool_calls=calls))])


async def charge() -> str:
    """A tool."""
    return await common.charge()


def make(type, client):
    if type == "pydantic_ai":
        return pydantic_ai.Agent(OpenAIChatModel("m", provider=OpenAIProvider(openai_client=client)), tools=[charge])
    if type == "openai_agents":
        model = agents.OpenAIChatCompletionsModel("m", client)
        return agents.Agent("bank", model=model, tools=[agents.function_tool(charge)])
    return create_agent(LangChainModel(client=client), [charge])
