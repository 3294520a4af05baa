"""nats-py's client on uvloop, as the services run it."""

import asyncio

import uvloop
from hypothesis import given
from hypothesis import strategies as st

from hotplug.nats.connection import NatsConnection, retry
from hotplug.nats.driver import Driver
from hotplug.types.settings import Settings

BODIES = st.binary(max_size=40) | st.just(b"\r\nMSG a.b 1 0\r\n\r\n")


def test_publishing_on_a_socket_that_has_just_closed_raises_nothing_and_the_connection_comes_back(servers):
    async def main():
        nats = await NatsConnection.open(Settings(nats_url=servers.nats_url), "test")
        nats.driver._transport._io_writer.transport.abort()
        for _ in range(20):
            await nats.publish("nobody.listens", b"x")
            await nats.driver.publish_all(["nobody.listens"], [b"x"])
            await asyncio.sleep(0)
        info = await retry(lambda: nats.jetstream("INFO"), 30)
        await nats.aclose()
        return info

    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        assert "limits" in runner.run(main())


@given(
    frames=st.lists(st.tuples(st.sampled_from(["tapped", "plain", "reply", "headers", "pong"]), BODIES), max_size=8),
    chunk_size=st.integers(1, 200),
)
def test_messages_arrive_whole_and_in_order_however_the_socket_cuts_them(frames, chunk_size):
    received = []

    class Recording(Driver):
        async def _process_msg(self, sid, subject, reply, data, headers):
            received.append(data)

        async def _process_pong(self):
            pass

    driver = Recording()
    driver._taps[1] = lambda subject, body: received.append(body)
    wire = b"".join(frame_of(kind, body) for kind, body in frames)

    async def read():
        for start in range(0, len(wire), chunk_size):
            await driver._ps.parse(wire[start : start + chunk_size])

    asyncio.run(read())
    assert received == [body for kind, body in frames if kind != "pong"]


def frame_of(kind, body):
    headers = b"NATS/1.0\r\nA: b\r\n\r\n"
    return {
        "tapped": b"MSG a.b 1 %d\r\n%b\r\n" % (len(body), body),
        "plain": b"MSG a.b 2 %d\r\n%b\r\n" % (len(body), body),
        "reply": b"MSG a.b 2 inbox.7 %d\r\n%b\r\n" % (len(body), body),
        "headers": b"HMSG a.b 2 %d %d\r\n%b%b\r\n" % (len(headers), len(headers) + len(body), headers, body),
        "pong": b"PONG\r\n",
    }[kind]
