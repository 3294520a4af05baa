"""A LangGraph agent that knows nothing of Hotplug. Put your own chat model in place of `DemoModel`."""

import re
from collections.abc import Iterator
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.language_models.chat_models import generate_from_stream
from langchain_core.messages import AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition


@tool
def weather(city: str) -> str:
    """The weather in a city."""
    return f"It is sunny in {city}."


class DemoModel(BaseChatModel):
    """Asks for the weather in the question's last word, then repeats the answer."""

    @property
    def _llm_type(self) -> str:
        return "demo"

    def _stream(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> Iterator[ChatGenerationChunk]:
        last = messages[-1]
        if last.type == "tool":
            yield from (ChatGenerationChunk(message=AIMessageChunk(word)) for word in re.findall(r"\S+ ?", last.text))
        else:
            call = {"id": "call-1", "name": "weather", "args": {"city": last.text.rstrip("?").rpartition(" ")[2]}}
            yield ChatGenerationChunk(message=AIMessageChunk("", tool_calls=[call]))

    def _generate(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> ChatResult:
        return generate_from_stream(self._stream(messages))


model = DemoModel()


async def think(state: MessagesState) -> dict[str, list[BaseMessage]]:
    return {"messages": [await model.ainvoke(state["messages"])]}


builder = StateGraph(MessagesState).add_node(think).add_node("tools", ToolNode([weather]))
builder.add_edge(START, "think").add_conditional_edges("think", tools_condition).add_edge("tools", "think")
graph = builder.compile()
