"""Child processes that are started again when they die, and stopped in reverse order."""

import asyncio
import os
from asyncio.subprocess import DEVNULL, PIPE, STDOUT, Process
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from time import monotonic

from hotplug.types.errors import Unavailable


class Child:
    """A server or a service of `hotplug dev`, as a process that is started again when it dies."""

    def __init__(
        self,
        name: str,
        command: Sequence[str],
        env: Mapping[str, str],
        logs: Path,
        on_line: Callable[[str], None],
        lock: int,
    ) -> None:
        """Its output goes to a file in `logs`, and line by line to `on_line`. It inherits the descriptor `lock`."""
        self.name = name
        self._command = command
        self._env = {**os.environ, "PYTHONUNBUFFERED": "1", **env}
        self._log = logs / f"{name}.log"
        self._on_line = on_line
        self._lock = lock
        self._process: Process | None = None
        self._stopping = False

    async def keep_alive(self) -> None:
        """Raises if it keeps dying at once."""
        quick_deaths = 0
        self._log.write_bytes(b"")
        while not self._stopping:
            began = monotonic()
            status = await self._run()
            quick_deaths = quick_deaths + 1 if monotonic() - began < 3 else 0
            if quick_deaths == 3 and not self._stopping:
                last = "\n".join(self._log.read_text(errors="replace").splitlines()[-5:])
                raise Unavailable(f"{self.name} keeps exiting with status {status}. The end of {self._log}:\n{last}")

    async def _run(self) -> int:
        # In a session of its own, so that Ctrl-C reaches only this process, which then stops them in order.
        self._process = process = await asyncio.create_subprocess_exec(
            *self._command,
            env=self._env,
            stdin=DEVNULL,
            stdout=PIPE,
            stderr=STDOUT,
            start_new_session=True,
            pass_fds=[self._lock],
            limit=2**26,
        )
        assert process.stdout
        with self._log.open("ab", buffering=0) as log:
            async for line in process.stdout:
                log.write(line)
                self._on_line(line.decode(errors="replace").rstrip())
        return await process.wait()

    async def stop(self, timeout: float) -> None:
        self._stopping = True
        if (process := self._process) and process.returncode is None:
            with suppress(ProcessLookupError):
                process.terminate()
                try:
                    await asyncio.wait_for(process.wait(), timeout)
                except TimeoutError:
                    process.kill()


@asynccontextmanager
async def supervised(*tiers: Sequence[Child], timeout: float) -> AsyncIterator[None]:
    """All start at once. The last tier is stopped first, and a child that takes over `timeout` seconds is killed."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(child.keep_alive()) for tier in tiers for child in tier]
            try:
                yield
            finally:
                for tier in reversed(tiers):
                    await asyncio.gather(*(child.stop(timeout) for child in tier))
                for task in tasks:
                    task.cancel()
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
