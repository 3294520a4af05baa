"""Hosts the agent as one step, with its tokens streamed and its usage counted."""

from collections.abc import AsyncIterator

from agent import agent
from pydantic_ai import AgentRunResultEvent, PartDeltaEvent, PartStartEvent, TextPart, TextPartDelta

from hotplug import AgentContext, Completion, Usage


async def forecaster(input: str, ctx: AgentContext) -> str:
    async def tokens() -> AsyncIterator[str | Completion]:
        async with agent.run_stream_events(input) as events:
            async for event in events:
                match event:
                    case PartStartEvent(part=TextPart(content=text)):
                        yield text
                    case PartDeltaEvent(delta=TextPartDelta(content_delta=text)):
                        yield text
                    case AgentRunResultEvent(result=result):
                        used = result.usage
                        yield Completion(usage=Usage(input_tokens=used.input_tokens, output_tokens=used.output_tokens))

    # This agent only reads, so after a crash it may start over.
    return await ctx.stream("pydantic-ai", tokens, idempotent=True)
