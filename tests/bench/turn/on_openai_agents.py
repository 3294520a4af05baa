"""openai-agents on Chat Completions, with an in-memory session for each thread."""

from functools import cache

from agents import Agent, OpenAIChatCompletionsModel, Runner, SQLiteSession, function_tool
from openai import AsyncOpenAI

from tests.bench.turn.tools import TOOLS
from tests.bench.turn.workload import API_KEY, INSTRUCTIONS, MODEL


def turn_on(url):
    model = OpenAIChatCompletionsModel(MODEL, AsyncOpenAI(base_url=url, api_key=API_KEY))
    agent = Agent(name="shop", instructions=INSTRUCTIONS, model=model, tools=[function_tool(tool) for tool in TOOLS])
    session_of = cache(SQLiteSession)

    async def turn(thread_id, question):
        result = Runner.run_streamed(agent, question, session=session_of(thread_id))
        raw = [event.data async for event in result.stream_events() if event.type == "raw_response_event"]
        return [each.delta for each in raw if each.type == "response.output_text.delta"], result.final_output

    return turn
