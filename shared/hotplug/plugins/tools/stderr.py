"""A child process's stderr, as lines of the log with secrets masked."""

import asyncio
import logging
import os
from codecs import getincrementaldecoder
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import Context
from typing import TextIO

from hotplug.events.redaction import Holdback

PIPE_SIZE = 64 * 1024
MAX_LINE_BYTES = 16_000

log = logging.getLogger(__name__)


class Stderr:
    """Text is masked before it is cut into lines, as a secret may have several."""

    def __init__(self, component: str) -> None:
        self.last_line = ""
        self._component = component
        self._decode = getincrementaldecoder("utf-8")("replace").decode
        self._holdback = Holdback()
        self._unfinished = ""

    @contextmanager
    def pipe(self) -> Iterator[TextIO]:
        """The end to give the child. Leave it after the child has ended."""
        loop = asyncio.get_running_loop()
        reading, writing = os.pipe()
        os.set_blocking(reading, False)
        Context().run(loop.add_reader, reading, self._read, reading)  # Its lines are not about the run that started it.
        with os.fdopen(writing, "w") as end:
            try:
                yield end
            finally:
                loop.remove_reader(reading)
                self._read(reading)
                self._log(f"{self._holdback.held}\n")
                os.close(reading)

    def _read(self, reading: int) -> None:
        with suppress(BlockingIOError):
            self._log(self._holdback.feed(self._decode(os.read(reading, PIPE_SIZE))))

    def _log(self, text: str) -> None:
        *lines, self._unfinished = (self._unfinished + text).split("\n")
        if len(self._unfinished) > MAX_LINE_BYTES:
            lines, self._unfinished = [*lines, self._unfinished], ""
        for line in filter(None, map(str.rstrip, lines)):
            log.info("%s: %s", self._component, line)
            self.last_line = line
