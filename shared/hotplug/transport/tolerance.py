"""NATS passes on any bytes as a subject or a header, and nats-py stops reading at those that it cannot decode.

In the work queue such a message would be delivered again and again, and would silence each runtime in turn.
"""

from nats.aio.client import Client as NATS
from nats.aio.msg import Msg

UNDECODABLE = "\ufffd"
"""Stands in a subject for bytes that are not UTF-8, as it does in JetStream's own answers."""


class _Tolerant(NATS):
    def _build_message(
        self, sid: int, subject: bytes, reply: bytes, data: bytes, headers: dict[str, str] | None
    ) -> Msg:
        return Msg(self, subject.decode("utf-8", "replace"), reply.decode("utf-8", "replace"), data, headers, _sid=sid)

    async def _process_headers(self, headers: bytes | None) -> dict[str, str] | None:
        try:
            return await super()._process_headers(headers) if headers else None
        except (IndexError, UnicodeDecodeError):
            return None


def tolerant(nats: NATS) -> NATS:
    """Changes the client in place, as FastStream makes its own."""
    nats.__class__ = _Tolerant
    return nats
