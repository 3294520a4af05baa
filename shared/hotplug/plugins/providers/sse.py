"""Server-sent events, from bytes that may be split anywhere."""

from codecs import BOM_UTF8

from msgspec import Struct


class ServerEvent(Struct, frozen=True, gc=False):
    """One is made for each token, and a struct is made in a fifth of the time of a named tuple."""

    name: bytes
    data: bytes


class EventParser:
    """An event that the stream does not finish is never given out."""

    def __init__(self) -> None:
        self._unfinished: list[bytes] = []
        """The pieces of a line, joined only once it ends, so that a long line costs linear time."""
        self._after_cr = False
        self._first = True
        self._name = b""
        self._data: list[bytes] = []

    def feed(self, piece: bytes) -> list[ServerEvent]:
        events = []
        for line in self._lines(piece):
            field, _, value = line.partition(b":")
            if field == b"data":
                self._data.append(value.removeprefix(b" "))
            elif field == b"event":
                self._name = value.removeprefix(b" ")
            elif not line:
                if data := b"\n".join(self._data).strip():
                    events.append(ServerEvent(self._name, data))
                self._name = b""
                self._data = []
        return events

    def _lines(self, piece: bytes) -> list[bytes]:
        text = piece.removeprefix(b"\n") if self._after_cr else piece
        lines = text.splitlines()
        self._after_cr = piece.endswith(b"\r")
        rest = lines.pop() if lines and not piece.endswith((b"\r", b"\n")) else b""
        if lines and self._unfinished:
            lines[0] = b"".join([*self._unfinished, lines[0]])
            self._unfinished.clear()
        if lines and self._first:
            lines[0] = lines[0].removeprefix(BOM_UTF8)
            self._first = False
        if rest:
            self._unfinished.append(rest)
        return lines
