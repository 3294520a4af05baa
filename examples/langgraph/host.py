"""Hosts the agent as one step, with its tokens streamed."""

from collections.abc import AsyncIterator

from agent import graph
from langchain_core.messages import AIMessage

from hotplug import AgentContext


async def forecaster(input: str, ctx: AgentContext) -> str:
    earlier = [(each.role, each.text) for each in await ctx.history() if each.role != "tool" and each.text]

    async def tokens() -> AsyncIterator[str]:
        async for message, _ in graph.astream({"messages": [*earlier, ("user", input)]}, stream_mode="messages"):
            if isinstance(message, AIMessage):
                yield message.text

    # This agent only reads, so after a crash it may start over.
    return await ctx.stream("langgraph", tokens, idempotent=True)
