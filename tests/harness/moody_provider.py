"""A model server on loopback that echoes, can be down, and answers 429 beyond its rate."""

import json
from collections import Counter
from time import monotonic
from typing import NamedTuple

from aiohttp import web

from tests.harness import free_port


class Call(NamedTuple):
    time: float
    text: str
    status: int


class MoodyProvider:
    def __init__(self, requests_a_second=None):
        self.is_down = False
        self.calls = []
        self._rate = requests_a_second
        self._allowance, self._filled_at = requests_a_second, monotonic()
        self._port = free_port()

    async def __aenter__(self):
        app = web.Application()
        app.router.add_post("/chat/completions", self._answer)
        self._runner = web.AppRunner(app, access_log=None)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self._port, backlog=4096).start()
        return self

    async def __aexit__(self, *exc_info):
        await self._runner.cleanup()

    def sections(self, **options):
        """The provider `moody`, and the agents `batch` and `chat` that use it."""
        provider = {"type": "openai", "model": "m", "base_url": f"http://127.0.0.1:{self._port}", **options}
        return {
            "chat_providers": {"moody": provider},
            "agents": {"batch": {"model": "moody"}, "chat": {"model": "moody"}},
        }

    @property
    def statuses(self):
        return Counter(call.status for call in self.calls)

    def _is_within_rate(self):
        """A token bucket that holds a second's worth."""
        if self._rate is None:
            return True
        now = monotonic()
        self._allowance = min(self._rate, self._allowance + (now - self._filled_at) * self._rate)
        self._filled_at = now
        if self._allowance < 1:
            return False
        self._allowance -= 1
        return True

    async def _answer(self, request):
        text = (await request.json())["messages"][-1]["content"]
        status = 200 if self._is_within_rate() else 429
        if self.is_down:
            status = 503
        self.calls.append(Call(monotonic(), text, status))
        if status != 200:
            return web.json_response({"error": {"message": "Not now."}}, status=status)
        chunk = {"choices": [{"index": 0, "delta": {"content": text}, "finish_reason": "stop"}]}
        return web.Response(text=f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n", content_type="text/event-stream")
