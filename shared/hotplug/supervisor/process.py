"""One worker, as its supervisor sees it."""

import asyncio
import os
import signal
import socket
import subprocess
import tempfile
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from time import monotonic

from hotplug.supervisor.channel import Channel
from hotplug.supervisor.messages import Died, HandOver, Loaded, Message, Report, Welcome
from hotplug.supervisor.output import WorkerOutput

GUARD = ("/bin/sh", "-c", 'trap "" TERM INT HUP; read x; kill -9 0')
"""Shares a worker's process group, and kills the group when a pipe from the supervisor closes.

So a worker and its children die with their supervisor even after `kill -9`, and even if the worker holds the GIL.
"""
STARTING_SECONDS = 120
"""Seconds that a new interpreter has to send its first report."""
LAST_RUN_BYTES = 512
"""The size of the file in which a worker can note the run that it is executing."""


class WorkerProcess:
    """Starts and stops a worker, and keeps what is known of it."""

    def __init__(
        self,
        welcome: Welcome,
        arguments: Sequence[str],
        handler: Callable[["WorkerProcess", Message], Awaitable[Message | None]],
    ) -> None:
        """The interpreter gets `arguments`, and then the descriptors of the socket and of the file for the last run."""
        self.id = welcome.worker
        self.python = welcome.order.python
        self.role = welcome.order.role
        self.report: Report | None = None
        self.silent_for = 0.0
        self.last_needed = monotonic()
        """When it last had a run, or finished loading."""
        self.asked_to_stop = False
        self.was_silent = False
        """Whether it was killed for not responding."""
        self.loaded: asyncio.Future[Loaded | Died] = asyncio.Future()
        self.ended: asyncio.Future[Died] = asyncio.Future()
        self._welcome: Welcome | None = welcome
        self._last_run = tempfile.TemporaryFile()  # noqa: SIM115 It is closed in `on_exit`.
        self._last_run.truncate(LAST_RUN_BYTES)
        own_socket, their_socket = socket.socketpair()
        self._guard = subprocess.Popen(GUARD, stdin=subprocess.PIPE, process_group=0)
        with their_socket:
            shared = their_socket.fileno(), self._last_run.fileno()
            self._process = subprocess.Popen(
                [self.python, *arguments, *map(str, shared)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                pass_fds=shared,
                process_group=self._guard.pid,
            )
        self.pid = self._process.pid
        self._channel = Channel(own_socket, partial(handler, self))
        assert self._process.stdout
        assert self._process.stderr
        self._output = WorkerOutput(self._process.stdout, self._process.stderr)

    @property
    def is_leaving(self) -> bool:
        return self.asked_to_stop or bool(self.report and self.report.stopping)

    @property
    def exited_cleanly(self) -> bool:
        return self.is_leaving and self._process.returncode == 0

    def take_welcome(self) -> Welcome | None:
        """It holds a whole revision, so it is not kept."""
        welcome, self._welcome = self._welcome, None
        return welcome

    def tell(self, message: Message) -> None:
        self._channel.tell(message)

    async def ask(self, message: Message) -> Message | None:
        return await self._channel.ask(message)

    def hand_over(self) -> None:
        self.asked_to_stop = True
        self.tell(HandOver())

    def check_silence(self, seconds_passed: float) -> None:
        """Kills a worker whose event loop has stood still for longer than it said it might."""
        self.silent_for += seconds_passed
        limit = self.report.max_silence if self.report else STARTING_SECONDS
        if self.silent_for > limit:
            self.was_silent = True
            self.kill()

    def stop(self, timeout: float) -> None:
        """Sends SIGTERM, and SIGKILL after that many seconds."""
        self.asked_to_stop = True
        self._signal(signal.SIGTERM)
        timer = asyncio.get_running_loop().call_later(timeout, self.kill)
        self.ended.add_done_callback(lambda _: timer.cancel())

    def kill(self) -> None:
        self._signal(signal.SIGKILL)

    def _signal(self, number: int) -> None:
        if not self.ended.done():  # Not through `Popen`, which would collect the exit status before the supervisor.
            os.kill(self.pid, number)

    def on_exit(self, status: int) -> Died:
        """Kills what the worker left running, and says how it ended."""
        self._process.returncode = status
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._guard.pid, signal.SIGKILL)
        self._guard.communicate()
        self._channel.close()
        self._output.close()
        with self._last_run:
            last_run = os.pread(self._last_run.fileno(), LAST_RUN_BYTES, 0).rstrip(b"\0").decode()
        died = Died(self.id, self._cause(status), self._output.last_lines(), last_run or None)
        self.ended.set_result(died)
        if not self.loaded.done():
            self.loaded.set_result(died)
        return died

    def _cause(self, status: int) -> str:
        if self.was_silent:
            return f"did not respond for {self.silent_for:.0f} s, and was killed"
        if status >= 0:
            return f"exited with status {status}"
        names = {each.value: each.name for each in signal.Signals}
        return f"was killed by {names.get(-status, f'signal {-status}')}"
