"""Processes that a test can kill, freeze and start again."""

import asyncio
import inspect
import os
import random
import signal
import socket
import subprocess
import time
from contextlib import suppress

from hotplug.types.errors import NotFound, Unavailable


def free_port():
    """Below the range of outgoing connections, so that the port is still free when a killed server comes back."""
    while True:
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port := random.SystemRandom().randrange(12_000, 32_000)))
            return port


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


async def eventually(condition, what=None, timeout=60):
    """Polls until `condition`, sync or async, gives something true, and returns that."""
    deadline, found = time.monotonic() + timeout, None
    while time.monotonic() < deadline:
        with suppress(Unavailable, NotFound):
            answer = condition()
            if found := await answer if inspect.isawaitable(answer) else answer:
                return found
        await asyncio.sleep(0.03)
    raise AssertionError(f"Waited {timeout} s for {what or inspect.getsource(condition).strip()}; last saw {found!r}")


class Process:
    def __init__(self, command, log_file, env=None, cwd=None):
        self.command, self.log_file, self.env, self.cwd = command, log_file, dict(env or {}), cwd
        self.start()

    def start(self):
        with self.log_file.open("ab") as log:
            env = os.environ | self.env
            self.popen = subprocess.Popen(
                self.command, env=env, cwd=self.cwd, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    @property
    def pid(self):
        return self.popen.pid

    @property
    def alive(self):
        return self.popen.poll() is None

    @property
    def log(self):
        return self.log_file.read_text(errors="replace")

    def kill(self):
        self.popen.kill()
        self.popen.wait()

    def freeze(self):
        self.popen.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.popen.send_signal(signal.SIGCONT)

    async def stop(self):
        """SIGTERM. Returns the exit status."""
        self.popen.terminate()
        await eventually(lambda: not self.alive)
        return self.popen.returncode
