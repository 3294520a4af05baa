"""Streams, while their readers, gateways, runtimes and NATS come and go."""

import asyncio
import random
import socket
from contextlib import aclosing
from itertools import cycle

import httpx
import pytest
from nats.errors import NoRespondersError

from tests.gateway.support import ASYNC, SSE, data_of, gate, launch, messages, refusal, script, served, stored
from tests.harness import Fleet, Servers, eventually
from tests.harness.processes import listening


@pytest.fixture(scope="module")
async def fleet(servers, tmp_path_factory):
    async with served(servers, tmp_path_factory.mktemp("fleet"), runtimes=2) as fleet:
        yield fleet


async def submit(gateway, input, **fields):
    response = await gateway.http.post("/agents/puppet/invoke", json={"input": input, **fields}, headers=ASYNC)
    return response.json()["run_id"]


class FlakyReader:
    """Hangs up after a random few events, and goes on at the next gateway, until one says that nothing follows."""

    def __init__(self, gateways, run_id, seed):
        self.events, self.connections = [], 0
        self.done = asyncio.create_task(
            self._read(cycle(gateways), f"/events/stream?run_id={run_id}", random.Random(seed))
        )

    async def _read(self, gateways, path, chance):
        while True:
            resume = {"last-event-id": self.events[-1]["id"]} if self.events else {}
            try:
                async with next(gateways).http.stream("GET", path, headers=resume) as reply:
                    if reply.status_code == 204:
                        return
                    self.connections += 1
                    await self._take(reply, len(self.events) + chance.randint(1, 40))
            except httpx.TransportError:
                await asyncio.sleep(0.05)

    async def _take(self, reply, until):
        async with aclosing(messages(reply)) as events:
            async for event in events:
                self.events.append(event)
                if len(self.events) == until:
                    return

    def deltas(self, attempt):
        return sum(event["kind"] == "model.delta" and event["attempt"] == attempt for event in self.events)


async def test_readers_cut_off_at_random_get_the_stored_events_across_a_restart_and_a_takeover(fleet, tmp_path):
    first, second = fleet.gateway, launch(fleet)
    await fleet.ready(second)
    steps = [[100, "a "], gate(tmp_path / "1"), [100, "b "], gate(tmp_path / "2"), [100, "c "]]
    run_id = await submit(first, script(steps))
    readers = [FlakyReader([first, second], run_id, seed) for seed in range(3)]

    async def all_have_what_is_stored(deltas):
        kinds = [event["kind"] for event in await stored(first.http, run_id)]
        return kinds.count("model.delta") == deltas and all(reader.deltas(1) == deltas for reader in readers)

    await eventually(lambda: all_have_what_is_stored(100))
    second.kill()
    second.start()
    (tmp_path / "1").touch()
    await eventually(lambda: all_have_what_is_stored(200))
    (await fleet.owner(run_id)).kill()
    await fleet.ready(second)
    await eventually(lambda: all(reader.deltas(2) for reader in readers))
    assert await second.stop() == 0
    (tmp_path / "2").touch()
    await asyncio.gather(*(reader.done for reader in readers))

    events = await stored(first.http, run_id)
    assert (events[-1]["kind"], events[-1]["attempt"]) == ("run.completed", 2)
    for reader in readers:
        assert (reader.events == events, reader.connections > 10) == (True, True)


async def test_nothing_piles_up_for_a_stalled_reader_and_it_misses_nothing(fleet, tmp_path):
    async def unsubscribed():
        try:
            await fleet.nats.request(f"{fleet.namespace}.events.flood.probe", timeout=0.2)
        except (NoRespondersError, TimeoutError) as error:
            return isinstance(error, NoRespondersError)

    narrow = httpx.AsyncHTTPTransport(socket_options=[(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**16)])
    url = f"{fleet.gateway.url}/events/stream?run_id=flood&wait=true"
    async with httpx.AsyncClient(transport=narrow, timeout=60) as http, http.stream("GET", url) as stalled:
        assert not await unsubscribed()

        await submit(fleet.gateway, script([[500, "x" * 20_000], gate(tmp_path / "never")]), run_id="flood")

        await eventually(unsubscribed)
        await fleet.client.cancel("flood")
        assert data_of((await stalled.aread()).decode()) == await stored(fleet.gateway.http, "flood")


async def test_a_stopping_gateway_ends_watchers_and_lets_an_invoke_and_a_replay_finish(fleet, tmp_path):
    gateway, body = launch(fleet), {"input": script([gate(tmp_path / "go"), "Done."])}
    await fleet.ready(gateway)
    ended = await submit(gateway, script([[500, "x" * 20_000]]))
    await fleet.client.run(ended).wait()
    narrow = httpx.AsyncHTTPTransport(socket_options=[(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**16)])
    async with (
        httpx.AsyncClient(transport=narrow, timeout=60) as slow_reader,
        slow_reader.stream("GET", f"{gateway.url}/events/stream?run_id={ended}") as replay,
        gateway.http.stream("POST", "/agents/puppet/invoke", json=body, headers=SSE) as invoke,
        gateway.http.stream("GET", "/events/stream?kind=none") as watcher,
    ):
        stopped = asyncio.create_task(gateway.stop())
        await watcher.aread()
        (tmp_path / "go").touch()

        assert [event async for event in messages(invoke)][-1]["payload"]["output"] == "Done."
        assert data_of((await replay.aread()).decode()) == await stored(fleet.gateway.http, ended)
    assert (await stopped, "Traceback" in gateway.log) == (0, False)


async def test_a_gateway_waits_for_nats_and_queues_invokes_with_no_other_service(tmp_path):
    async with Servers(tmp_path) as servers, Fleet(servers, tmp_path, runtimes=0, max_queued=1) as fleet:
        fleet.live("registry")[0].kill()
        servers.redis.kill()
        servers.nats.kill()
        gateway = launch(fleet)
        await eventually(lambda: listening(gateway.port))
        assert [(await gateway.http.get(path)).status_code for path in ("/healthz", "/readyz")] == [200, 503]
        assert refusal(await gateway.http.get("/runs")) == (503, "unavailable")

        servers.nats.start()
        await fleet.ready(gateway)

        accepted, refused = [
            await gateway.http.post("/agents/any/invoke", json={"input": "Hello"}, headers=ASYNC) for _ in range(2)
        ]
        assert (accepted.status_code, accepted.json()["status"]) == (202, "queued")
        assert refusal(refused) == (429, "limit_exceeded")
        edit = {"input": "Hello", "thread_id": "t"}
        refused = await gateway.http.post("/agents/any/invoke?rewind_before=r1", json=edit, headers=ASYNC)
        assert "the thread was left as it is" in refused.json()["detail"]
        servers.nats.kill()
        assert await gateway.stop() == 0
