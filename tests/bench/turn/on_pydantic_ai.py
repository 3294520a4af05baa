"""pydantic-ai on Chat Completions. It has no store, so a thread's messages stay in a dict, as the objects they are."""

from pydantic_ai import Agent
from pydantic_ai.messages import PartDeltaEvent, PartStartEvent, TextPart, TextPartDelta
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from tests.bench.turn.tools import TOOLS
from tests.bench.turn.workload import API_KEY, INSTRUCTIONS, MODEL


def turn_on(url):
    model = OpenAIChatModel(MODEL, provider=OpenAIProvider(base_url=url, api_key=API_KEY))
    agent = Agent(model, name="shop", instructions=INSTRUCTIONS, tools=TOOLS)
    threads = {}

    async def turn(thread_id, question):
        deltas = []

        async def collect(ctx, events):
            async for event in events:
                if isinstance(event, PartStartEvent) and isinstance(event.part, TextPart):
                    deltas.append(event.part.content)
                elif isinstance(event, PartDeltaEvent) and isinstance(event.delta, TextPartDelta):
                    deltas.append(event.delta.content_delta)

        result = await agent.run(question, message_history=threads.get(thread_id), event_stream_handler=collect)
        threads[thread_id] = result.all_messages()
        return deltas, result.output

    return turn
