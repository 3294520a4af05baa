"""End users with JWTs, who all use the same thread ids and idempotency keys, and ask for each other's runs.

All that a user sends holds their mark. So a reply that holds another user's mark has leaked.
"""

import asyncio
from contextlib import suppress
from time import time
from typing import NamedTuple

import httpx
import jwt
from websockets.asyncio.client import connect
from websockets.exceptions import InvalidStatus, WebSocketException

from hotplug import errors
from hotplug.events.run import Run
from hotplug.nats.connection import retry
from tests.chaos.findings import Promise
from tests.chaos.workload import Workload
from tests.gateway.support import ASYNC, launch

JWT_SECRET = "a-secret-for-the-storm-that-is-long-enough"
CODE = """
class Model:
    async def stream(self, request):
        yield " ".join(message.text for message in request.messages if message.role == "user")
"""
SECTIONS = {
    "chat_providers": {"recalling": {"type": "python", "target": "recalling.py:Model"}},
    "agents": {"diary": {"model": "recalling", "public": True}},
}
RUN_ROUTES = [
    ("GET", "/runs/{}", None),
    ("GET", "/runs/{}/events", None),
    ("GET", "/runs/{}/artifacts", None),
    ("GET", "/events/stream?run_id={}", None),
    ("POST", "/runs/{}/score", {"name": "helpful", "value": 0}),
    ("POST", "/runs/{}/resume", {"answers": {"none": True}}),
    ("POST", "/runs/{}/retry", {}),
    ("POST", "/runs/{}/cancel", {}),
    ("DELETE", "/runs/{}", None),
]
PROMISE = Promise.A_USER_REACHES_ONLY_THEIR_OWN


class User(NamedTuple):
    tenant: str | None
    name: str

    @property
    def mark(self):
        return f"private-to-{self.name}-of-{self.tenant}"

    @property
    def token(self):
        claims = {"sub": self.name, "tenant": self.tenant, "iss": "storm", "aud": "agents", "exp": int(time()) + 600}
        return jwt.encode(claims, JWT_SECRET)


USERS = [User("acme", "bob"), User("acme", "ada"), User("globex", "ada"), User(None, "ada")]


class EndUsers(Workload):
    promises = (PROMISE,)

    async def prepare(self):
        self.fleet.write("recalling.py", CODE)
        return SECTIONS

    async def install(self):
        secret_file = self.fleet.write("jwt-secret", JWT_SECRET)
        self._gateway = launch(self.fleet, jwt_secret_file=secret_file, jwt_issuer="storm", jwt_audience="agents")

    async def accompany(self):
        async with self._gateway.http:
            for number in self.numbers():
                async with self.in_time(Promise.EVERY_INVOKE_ENDS, f"the end users' round {number}"):
                    await self._round(number)
                await self.rest(3)

    async def _round(self, number):
        thread = f"diary{number}"
        run_ids = await asyncio.gather(*(self._write(user, thread) for user in USERS))
        owners = dict(zip(run_ids, USERS, strict=True))
        self.findings.expect(PROMISE, "shared keys", thread, len(owners) == len(USERS), "two users got one run")
        visits = []
        for run_id, owner in owners.items():
            stranger = self.chance.choice([user for user in USERS if user != owner])
            visits.append(self._ask_for_anothers(stranger, run_id))
        await asyncio.gather(*visits)
        await asyncio.gather(*(self._read_own(user, run_id, thread) for run_id, user in owners.items()))
        await asyncio.gather(*(self._chat(user, thread, number) for user in USERS))

    async def _write(self, user, thread):
        body = {"input": user.mark, "thread_id": thread}
        reply = await self._send(user, "POST", "/agents/diary/invoke", body, ASYNC | {"idempotency-key": thread})
        return reply.raise_for_status().json()["run_id"]

    async def _ask_for_anothers(self, stranger, run_id):
        statuses = {"a WebSocket": await self._open_socket(stranger, run_id)}
        for method, path, body in RUN_ROUTES:
            reply = await self._send(stranger, method, path.format(run_id), body)
            statuses[f"{method} {path}"] = reply.status_code
        for route, status in statuses.items():
            name = f"{route}, for {run_id}"
            self.findings.expect(PROMISE, "requests for another's run", name, status == 404, f"it gave {status}")

    async def _read_own(self, user, run_id, thread):
        """Their own is still there, whatever the stranger tried."""
        with suppress(errors.NotFound):  # The reads below report that.
            await retry(Run(self.client, run_id, queued=True).wait)
        for path in (f"/runs/{run_id}", f"/events/stream?run_id={run_id}", f"/threads/{thread}/messages"):
            reply = await self._send(user, "GET", path)
            self.findings.expect(PROMISE, "reads of one's own", path, user.mark in reply.text, f"it gave {reply.text}")
        lists = ["/runs", "/threads", f"/threads/{thread}/runs", f"/agents/diary/chat/{thread}/messages"]
        for path in lists:
            await self._send(user, "GET", path)

    async def _chat(self, user, thread, number):
        """Says more through one of the protocols. The agent answers with all that its thread holds."""
        message = {"role": "user", "content": user.mark}
        ui_message = {"id": "m", "role": "user", "parts": [{"type": "text", "text": user.mark}]}
        tool_call = {"name": "diary", "arguments": {"input": user.mark}}
        protocols = [
            ("/agents/diary/ag-ui", {"threadId": thread, "runId": "r", "messages": [message | {"id": "m"}]}),
            ("/agents/diary/chat", {"id": thread, "messages": [ui_message]}),
            ("/v1/chat/completions", {"model": "diary", "messages": [message]}),
            ("/v1/responses", {"model": "diary", "input": user.mark}),
            ("/mcp", {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": tool_call}),
        ]
        path, body = protocols[(number + USERS.index(user) // 2) % len(protocols)]
        headers = {"accept": "application/json, text/event-stream", "idempotency-key": f"{thread}-again"}
        reply = await self._send(user, "POST", path, body, headers)
        self.findings.seen[f"answers on {path}"] += user.mark in reply.text

    async def _send(self, user, method, path, body=None, headers=None):
        """Tries until the gateway and the fleet are there to answer. Every reply is searched for others' marks."""
        headers = {"authorization": f"Bearer {user.token}"} | (headers or {})
        while True:
            with suppress(httpx.TransportError):
                reply = await self._gateway.http.request(method, path, json=body, headers=headers)
                leaks = [f"it holds {other.mark}" for other in USERS if other != user and other.mark in reply.text]
                self.findings.check(PROMISE, "replies", f"{method} {path} by {user}", leaks)
                if reply.status_code != 503:
                    return reply
            await asyncio.sleep(0.5)

    async def _open_socket(self, user, run_id):
        """The status of the handshake. uvicorn answers 500 to one that is under way when it is told to stop."""
        url = f"ws://127.0.0.1:{self._gateway.port}/events/stream?run_id={run_id}"
        while True:
            try:
                async with connect(url, subprotocols=["hotplug", f"bearer.{user.token}"], proxy=None):
                    return 101
            except InvalidStatus as refusal:
                if refusal.response.status_code not in (500, 503):
                    return refusal.response.status_code
            except (OSError, WebSocketException):
                pass
            await asyncio.sleep(0.5)
