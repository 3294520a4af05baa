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

from msgspec.structs import replace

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


class GuardedProcess:
    """A worker's process in the operating system, with its guard, its output and its file for the last run."""

    def __init__(self, command: Sequence[str], its_socket: socket.socket) -> None:
        """Starts the command, with the descriptors of the socket and of that file as its last two arguments."""
        self._last_run = tempfile.TemporaryFile()  # noqa: SIM115 It is closed in `clean_up`.
        self._last_run.truncate(LAST_RUN_BYTES)
        self._guard = subprocess.Popen(GUARD, stdin=subprocess.PIPE, process_group=0)
        shared = its_socket.fileno(), self._last_run.fileno()
        self._process = subprocess.Popen(
            [*command, *map(str, shared)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            pass_fds=shared,
            process_group=self._guard.pid,
        )
        assert self._process.stdout
        assert self._process.stderr
        self._output = WorkerOutput(self._process.stdout, self._process.stderr)

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def exit_status(self) -> int | None:
        """None until `clean_up`."""
        return self._process.returncode

    def send_signal(self, number: int) -> None:
        if self.exit_status is None:  # Not through `Popen`, which would collect the exit status before the supervisor.
            os.kill(self.pid, number)

    def clean_up(self, status: int) -> tuple[str, str | None]:
        """Kills what the process left running. Returns its last lines of output, and the run that it noted last."""
        self._process.returncode = status
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._guard.pid, signal.SIGKILL)
        self._guard.communicate()
        self._output.close()
        with self._last_run:
            last_run = os.pread(self._last_run.fileno(), LAST_RUN_BYTES, 0).rstrip(b"\0").decode()
        return self._output.last_lines(), last_run or None


class SupervisedWorker:
    """What a supervisor knows of one worker, and what it can tell it to do."""

    def __init__(
        self,
        welcome: Welcome,
        arguments: Sequence[str],
        handler: Callable[["SupervisedWorker", Message], Awaitable[Message | None]],
    ) -> None:
        """Starts the interpreter that `welcome` names, with `arguments`."""
        self.id = welcome.worker
        self.python = welcome.order.python
        self.role = welcome.order.role
        self._welcome: Welcome | None = welcome

        self.report: Report | None = None
        self.silent_for = 0.0
        """Seconds since its last report."""
        self.last_needed = monotonic()
        """When it last had a run, or finished loading."""
        self.loaded: asyncio.Future[Loaded | Died] = asyncio.Future()
        self.ended: asyncio.Future[Died] = asyncio.Future()
        self.was_silent = False
        """Whether it was killed for not responding."""
        self._asked_to_stop = False

        own_socket, its_socket = socket.socketpair()
        with its_socket:
            self.process = GuardedProcess([self.python, *arguments], its_socket)
        self.channel = Channel(own_socket, partial(handler, self))

    @property
    def is_leaving(self) -> bool:
        return self._asked_to_stop or bool(self.report and self.report.stopping)

    @property
    def exited_cleanly(self) -> bool:
        return self.is_leaving and self.process.exit_status == 0

    def take_welcome(self) -> Welcome | None:
        """It holds a whole revision, so it is not kept."""
        welcome, self._welcome = self._welcome, None
        return welcome

    def note_report(self, report: Report) -> None:
        self.report = replace(report, replica=b"")
        self.silent_for = 0
        if report.runs:
            self.last_needed = monotonic()

    def check_silence(self, seconds_passed: float) -> None:
        """Kills a worker whose event loop has stood still for longer than it said it might."""
        self.silent_for += seconds_passed
        limit = self.report.max_silence if self.report else STARTING_SECONDS
        if self.silent_for > limit:
            self.was_silent = True
            self.process.send_signal(signal.SIGKILL)

    def hand_over(self) -> None:
        self._asked_to_stop = True
        self.channel.tell(HandOver())

    def stop(self, timeout: float) -> None:
        """Sends SIGTERM, and SIGKILL after that many seconds."""
        self._asked_to_stop = True
        self.process.send_signal(signal.SIGTERM)
        timer = asyncio.get_running_loop().call_later(timeout, self.process.send_signal, signal.SIGKILL)
        self.ended.add_done_callback(lambda _: timer.cancel())

    def on_exit(self, status: int) -> Died:
        """Cleans up after it, and says how it ended."""
        output, last_run = self.process.clean_up(status)
        self.channel.close()
        died = Died(self.id, self._cause(status), output, last_run)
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
        name = names.get(-status, f"signal {-status}")
        return f"was killed by {name}"
