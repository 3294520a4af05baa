"""The tool run as an application for Agno's AgentOS, with its sessions in PostgreSQL and no queue."""

import os

from agno.agent import Agent
from agno.db.postgres import AsyncPostgresDb
from agno.models.base import Model
from agno.models.response import ModelResponse
from agno.os import AgentOS


async def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


class Instant(Model):
    """Asks for the tool, and then streams as many words as the user's message says."""

    async def ainvoke_stream(self, messages, **options):
        said = {message.role: message.content for message in messages}
        if "tool" in said:
            assert said["tool"] == "5"
            for index in range(int(said["user"])):
                yield ModelResponse(content=f"w{index} ")
        else:
            function = {"name": "add", "arguments": '{"a": 2, "b": 3}'}
            yield ModelResponse(role="assistant", tool_calls=[{"id": "call", "type": "function", "function": function}])

    # Abstract in Agno, and never called for an async stream.
    invoke = ainvoke = invoke_stream = _parse_provider_response = _parse_provider_response_delta = None


sessions = AsyncPostgresDb(db_url=os.environ["DATABASE_URL"].replace("://", "+psycopg://", 1))
agents = [Agent(id="tool", model=Instant(id="instant"), tools=[add], db=sessions, telemetry=False)]
app = AgentOS(agents=agents, db=sessions, telemetry=False, tracing=False).get_app()
