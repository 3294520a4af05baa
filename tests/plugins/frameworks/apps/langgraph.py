from itertools import takewhile
from uuid import uuid4

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.language_models.chat_models import generate_from_stream
from langchain_core.messages import AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.runtime import get_runtime
from langgraph.types import interrupt

from tests.plugins.frameworks.apps import common


class Model(BaseChatModel):
    model: str = "gpt-4o"
    _llm_type = "test"

    def bind_tools(self, tools, **kwargs):
        return self.bind(tools=[each for each in tools if isinstance(each, dict)])

    def _stream(self, messages, *args, **kwargs):
        questions = [each.text for each in messages if each.type == "human"]
        results = [each.text for each in takewhile(lambda each: each.type == "tool", reversed(messages))]
        tools, words = common.reply(questions, results[::-1])
        for word in words:
            yield ChatGenerationChunk(message=AIMessageChunk(word))
        calls = [{"id": uuid4().hex, "name": name, "args": {}} for name in tools]
        usage = {"input_tokens": 50, "output_tokens": 5, "total_tokens": 55}
        yield ChatGenerationChunk(message=AIMessageChunk("", tool_calls=calls, usage_metadata=usage))

    def _generate(self, messages, *args, **kwargs):
        return generate_from_stream(self._stream(messages))


async def book() -> str:
    return await common.book() if interrupt({"tool": "book"}) else "denied"


async def whose() -> str:
    return get_runtime().context


TOOLS = [tool(each, description="A tool.") for each in (common.look, common.charge, common.hang, book, whose)]


def make():
    def think(state):
        return {"messages": [Model().invoke(state["messages"])]}

    builder = StateGraph(MessagesState).add_node(think).add_node("tools", ToolNode(TOOLS))
    builder.add_edge(START, "think").add_conditional_edges("think", tools_condition).add_edge("tools", "think")
    return builder.compile()


def make_with_langchain():
    return create_agent(Model(), TOOLS)
