"""The peers that are servers. Each gets a process for each of two cores, and a new PostgreSQL and Redis."""

import json
import tempfile
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass, field
from itertools import cycle
from pathlib import Path
from uuid import uuid4

from hotplug_cli.servers import binary
from tests.bench.common import sse, words
from tests.bench.peers import QUIET, ROOT, postgres, python
from tests.harness import Process, eventually, free_port
from tests.harness.processes import listening

PROCESSES = 2
UVICORN = ["-m", "uvicorn", "--no-access-log", "--log-level", "warning", "--timeout-keep-alive", "600"]


@dataclass
class Server:
    app: str
    run: Callable[..., Awaitable]
    """Makes one tool run over SSE, and gives its deltas and its final text."""
    env: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)


async def _on_agno(http, url, count):
    form = {"message": str(count), "stream": "true", "session_id": uuid4().hex}
    events = [event async for event in sse(http.post(f"{url}/agents/tool/runs", data=form))]
    deltas = [event["content"] for event in events if event["event"] == "RunContent" and event.get("content")]
    return deltas, events[-1]["content"]


async def _on_aegra(http, url, count):
    """One request makes the thread and the run. A message event is a list, and a node's update has the node's name."""
    body = {
        "assistant_id": "tool",
        "input": {"messages": [{"role": "user", "content": str(count)}]},
        "stream_mode": ["messages-tuple", "updates"],
        "if_not_exists": "create",
    }
    events = [event async for event in sse(http.post(f"{url}/threads/{uuid4()}/runs/stream", json=body))]
    chunks = [event[0] for event in events if isinstance(event, list) and event[0]["type"] == "AIMessageChunk"]
    answers = [event["think"]["messages"][-1] for event in events if isinstance(event, dict) and "think" in event]
    return [chunk["content"] for chunk in chunks if chunk["content"]], answers[-1]["content"] if answers else None


SERVERS = {
    "agno": Server("tests.bench.peers.on_agno:app", _on_agno),
    "aegra": Server(
        "aegra_api.main:app",
        _on_aegra,
        {
            "REDIS_BROKER_ENABLED": "true",  # With it, a run survives its worker.
            "ENV_MODE": "PRODUCTION",
            "LOG_LEVEL": "WARNING",
            "CRON_ENABLED": "false",
            "N_JOBS_PER_WORKER": "16",  # This and the pool are raised, so that 32 runs at once wait for neither.
            "SQLALCHEMY_POOL_SIZE": "40",
        },
        {"aegra.json": json.dumps({"graphs": {"tool": f"{Path(__file__).parent / 'on_aegra.py'}:graph"}})},
    ),
}


@dataclass
class Tally:
    """A peer's tool run, with wrong results counted. They are timed as if right, which favours the peer.

    Aegra reads a run's stored events and only then subscribes, so under load a stream can miss what comes between.
    """

    run: Callable[[int], Awaitable]
    runs: int = 0
    wrong: int = 0

    async def __call__(self, count):
        found, expected = await self.run(count), (words(count), "".join(words(count)))
        self.runs, self.wrong = self.runs + 1, self.wrong + (found != expected)
        assert self.wrong <= 5 + self.runs / 10, f"too many wrong results for a peer that is set up well: {found}"
        return expected


def installed():
    return [peer for peer in SERVERS if python(peer) and postgres.control()]


@asynccontextmanager
async def serving(peer, http):
    """Gives the peer's tool run. Runs take turns among its processes."""
    server, urls = SERVERS[peer], []
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        for name, text in server.files.items():
            (folder / name).write_text(text)

        async def start(command, env):
            port = free_port()
            env = QUIET | env | {"HOST": "127.0.0.1", "PORT": str(port)}
            process = Process([*command, "--port", str(port)], folder / f"{port}.log", env, folder)
            stack.callback(process.kill)
            await eventually(lambda: listening(port) or not process.alive, peer, timeout=120)
            assert process.alive, process.log
            return f"127.0.0.1:{port}"

        redis = await start([binary("redis-server"), "--bind", "127.0.0.1", "--save", ""], {})
        stores = {"DATABASE_URL": stack.enter_context(postgres.database()), "REDIS_URL": f"redis://{redis}/0"}
        for _ in range(PROCESSES):  # One by one, as the first makes the tables.
            address = await start([python(peer), *UVICORN, server.app], server.env | stores | {"PYTHONPATH": str(ROOT)})
            await server.run(http, url := f"http://{address}", 1)
            urls.append(url)
        turns = cycle(urls)
        yield Tally(lambda count: server.run(http, next(turns), count))
