"""LangGraph with `InMemorySaver`, an instant chat model and the prebuilt tool node."""

from contextlib import asynccontextmanager
from uuid import uuid4

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessageChunk, ToolMessage
from langchain_core.outputs import ChatGenerationChunk
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode

from tests.bench.common import words


class Instant(BaseChatModel):
    _llm_type = "instant"

    def _generate(self, *args, **kwargs):
        raise TypeError("This model only streams.")

    async def _astream(self, messages, stop=None, run_manager=None, **kwargs):
        if isinstance(messages[-1], ToolMessage):
            assert messages[-1].content == "5"
            chunks = map(AIMessageChunk, words(int(messages[0].content)))
        else:
            chunks = [
                AIMessageChunk("", tool_call_chunks=[{"id": "1", "index": 0, "name": "add", "args": '{"a":2,"b":3}'}])
            ]
        for chunk in chunks:
            yield ChatGenerationChunk(message=chunk)


async def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def plan():
    model = Instant()

    async def think(state):
        return {"messages": [await model.ainvoke(state["messages"], stream=True)]}

    async def next_node(state):
        return "act" if state["messages"][-1].tool_calls else END

    built = StateGraph(MessagesState).add_node("think", think).add_node("act", ToolNode([add])).add_edge(START, "think")
    return built.add_conditional_edges("think", next_node, ["act", END]).add_edge("act", "think")


@asynccontextmanager
async def runner():
    graph = plan().compile(checkpointer=InMemorySaver())

    async def run(count):
        deltas, text = [], None
        thread = {"configurable": {"thread_id": uuid4().hex}}
        stream = graph.astream({"messages": [("user", str(count))]}, thread, stream_mode=["messages", "updates"])
        async for mode, item in stream:
            if mode == "updates":
                text = item["think"]["messages"][0].content if "think" in item else text
            elif isinstance(item[0], AIMessageChunk) and item[0].content:
                deltas.append(item[0].content)
        return deltas, text

    yield run
