"""A relay in front of a gateway, on which a reply can stop halfway and its connection can be reset."""

import asyncio
import socket
import struct
from contextlib import closing, suppress
from email.utils import formatdate
from urllib.parse import urlsplit

HALF_A_REPLY = "\r\n".join(
    ["HTTP/1.1 200 OK", "Date: %s", "Content-Type: application/json", "Content-Length: 2", "Stalled: yes", "", "{"]
)
"""It promises a body of two bytes, and has one."""
NO_LINGER = struct.pack("ii", 1, 0)
"""With this option, closing a socket resets its connection."""


class Relay:
    """While `stalled_path` is set, a GET of that path gets half a reply, with the header `Stalled`, and no more."""

    def __init__(self, gateway_url):
        self.stalled_path = None
        self._gateway = urlsplit(gateway_url)
        self._stalled = []

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *exc_info):
        self._server.close()

    def reset_stalled(self):
        while self._stalled:
            to_browser = self._stalled.pop()
            if to_browser.is_closing():
                continue
            to_browser.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, NO_LINGER)
            to_browser.transport.abort()

    async def _serve(self, from_browser, to_browser):
        from_gateway, to_gateway = await asyncio.open_connection(self._gateway.hostname, self._gateway.port)
        with closing(to_browser), closing(to_gateway), suppress(ConnectionError):
            replies = asyncio.create_task(self._pass_replies(from_gateway, to_browser))
            while request := await from_browser.read(65536):
                if self.stalled_path and request.startswith(f"GET {self.stalled_path} ".encode()):
                    replies.cancel()  # Otherwise the gateway's idle timeout would end the stalled reply.
                    to_browser.write((HALF_A_REPLY % formatdate(usegmt=True)).encode())
                    self._stalled.append(to_browser)
                else:
                    to_gateway.write(request)

    @staticmethod
    async def _pass_replies(from_gateway, to_browser):
        with suppress(ConnectionError):
            while reply := await from_gateway.read(65536):
                to_browser.write(reply)
        to_browser.close()
