"""LangGraph with `InMemorySaver`, `ChatOpenAI` and the prebuilt tool node."""

from langchain_core.messages import AIMessageChunk, SystemMessage
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode

from tests.bench.turn.tools import TOOLS
from tests.bench.turn.workload import API_KEY, INSTRUCTIONS, MODEL


def turn_on(url):
    model = ChatOpenAI(model=MODEL, base_url=url, api_key=API_KEY).bind_tools(TOOLS)
    instructions = SystemMessage(INSTRUCTIONS)

    async def think(state):
        return {"messages": [await model.ainvoke([instructions, *state["messages"]])]}

    async def next_node(state):
        return "act" if state["messages"][-1].tool_calls else END

    plan = StateGraph(MessagesState).add_node("think", think).add_node("act", ToolNode(TOOLS))
    plan.add_edge(START, "think").add_edge("act", "think").add_conditional_edges("think", next_node, ["act", END])
    graph = plan.compile(checkpointer=InMemorySaver())

    async def turn(thread_id, question):
        deltas, answer = [], None
        config = {"configurable": {"thread_id": thread_id}}
        stream = graph.astream({"messages": [("user", question)]}, config, stream_mode=["messages", "updates"])
        async for mode, item in stream:
            if mode == "updates" and "think" in item:
                answer = item["think"]["messages"][0].content
            elif mode == "messages" and isinstance(item[0], AIMessageChunk) and item[0].content:
                deltas.append(item[0].content)
        return deltas, answer

    return turn
