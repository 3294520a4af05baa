"""What a worker prints: it goes on to the supervisor's own output, and its end is kept to explain a crash."""

import asyncio
import os
import sys
from contextlib import suppress
from typing import IO

_KEPT_BYTES = 16_000
_SHOWN_LINES = 25
_MAX_LINE_BYTES = 2**20
_NOISE = ('  File "<frozen ', "Extension modules: ")


class WorkerOutput:
    """The standard output and standard error of one worker."""

    def __init__(self, stdout: IO[bytes], stderr: IO[bytes]) -> None:
        self._kept = bytearray()
        self._relays = [_Relay(stdout, sys.stdout.buffer, self._kept), _Relay(stderr, sys.stderr.buffer, self._kept)]

    def close(self) -> None:
        """Passes on what is left, once the worker has exited."""
        for relay in self._relays:
            relay.close()

    def last_lines(self) -> str:
        lines = self._kept.decode(errors="replace").splitlines()
        if len(self._kept) == _KEPT_BYTES:
            del lines[0]  # It is cut, perhaps within a secret, which could then not be masked.
        shown = [line for line in lines if line and not line.startswith(_NOISE)]
        return "\n".join(shown[-_SHOWN_LINES:])


class _Relay:
    """Copies a worker's output in whole lines, so that those of several workers do not mix, and keeps the end of it."""

    def __init__(self, source: IO[bytes], target: IO[bytes], kept: bytearray) -> None:
        self._source = source
        self._target = target
        self._kept = kept
        self._unfinished = b""
        os.set_blocking(source.fileno(), False)
        asyncio.get_running_loop().add_reader(source, self._copy)

    def _copy(self) -> None:
        try:
            data = os.read(self._source.fileno(), _MAX_LINE_BYTES)
        except BlockingIOError:
            return
        if not data:
            asyncio.get_running_loop().remove_reader(self._source)
        pending = self._unfinished + data
        end = len(pending) if len(pending) > _MAX_LINE_BYTES else pending.rfind(b"\n") + 1
        self._write(pending[:end])
        self._unfinished = pending[end:]

    def _write(self, data: bytes) -> None:
        self._kept += data
        del self._kept[:-_KEPT_BYTES]
        with suppress(OSError):  # A log that is full or closed must not stop the replica.
            self._target.write(data)
            self._target.flush()

    def close(self) -> None:
        self._copy()
        if self._unfinished:
            self._write(self._unfinished + b"\n")
        asyncio.get_running_loop().remove_reader(self._source)
        self._source.close()
