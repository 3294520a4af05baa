"""openai-agents with an in-memory session for each run, and an instant model."""

from contextlib import asynccontextmanager, closing
from uuid import uuid4

from agents import Agent, Model, Runner, SQLiteSession, function_tool
from openai.types import responses

from tests.bench.common import words


def completed(item):
    fixed = {"object": "response", "parallel_tool_calls": False, "tool_choice": "auto", "tools": []}
    response = responses.Response(id="1", created_at=0, model="instant", output=[item], **fixed)
    return responses.ResponseCompletedEvent(type="response.completed", response=response, sequence_number=0)


class Instant(Model):
    async def get_response(self, *args, **kwargs):
        raise TypeError("This model only streams.")

    async def stream_response(self, system_instructions, input, *args, **kwargs):
        if len(input) == 1:
            call = {"type": "function_call", "call_id": "1", "name": "add", "arguments": '{"a":2,"b":3}'}
            yield completed(responses.ResponseFunctionToolCall(**call))
            return
        assert input[-1]["output"] == "5"
        answer = words(int(input[0]["content"]))
        place = {"type": "response.output_text.delta", "item_id": "1", "content_index": 0, "output_index": 0}
        for number, word in enumerate(answer):
            yield responses.ResponseTextDeltaEvent(delta=word, sequence_number=number, logprobs=[], **place)
        text = responses.ResponseOutputText(type="output_text", text="".join(answer), annotations=[])
        yield completed(
            responses.ResponseOutputMessage(
                type="message", id="1", role="assistant", status="completed", content=[text]
            )
        )


async def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@asynccontextmanager
async def runner():
    agent = Agent(name="adder", model=Instant(), tools=[function_tool(add)])

    async def run(count):
        with closing(SQLiteSession(uuid4().hex)) as session:
            result = Runner.run_streamed(agent, str(count), session=session)
            raw = [event.data async for event in result.stream_events() if event.type == "raw_response_event"]
        return [each.delta for each in raw if each.type == "response.output_text.delta"], result.final_output

    yield run
