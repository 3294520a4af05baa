"""One connection to a Redis, on which all commands that are ready together travel as one pipeline."""

import asyncio
import logging
import random
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from functools import cache
from hashlib import sha1
from importlib.resources import files
from math import inf
from time import monotonic
from typing import Any, Self

from redis import exceptions

from hotplug.stores.redis.connect import address, connect
from hotplug.stores.redis.memory_use import fullest
from hotplug.stores.redis.pipeline import Command, exchange
from hotplug.stores.redis.replication import Replication
from hotplug.stores.redis.safety import risks
from hotplug.stores.reserve import FULL_PATIENCE, may_use_reserve
from hotplug.support.sharing import Shared
from hotplug.support.tasks import cancel_and_wait
from hotplug.types.errors import Conflict, Fenced, HotplugError, PermissionDenied, StoreFull, Unavailable, describe

log = logging.getLogger(__name__)

MAX_PIPELINE = 1000
_BOOKKEEPING = frozenset({"advance", "delete_fenced", "delete_run", "identity"})
"""The scripts that write a few bytes at most, and must work while Redis is full."""

_PASSING = (
    exceptions.ConnectionError,
    exceptions.TimeoutError,
    exceptions.ReadOnlyError,
    exceptions.ClusterError,
    exceptions.RedisClusterException,
    exceptions.TryAgainError,
    OSError,
)
_UNENCODABLE = (UnicodeEncodeError, TypeError, exceptions.DataError)
_PASSING_REPLIES = ("MISCONF", "BUSY", "LOADING", "READONLY", "NOREPLICAS", "MASTERDOWN")


@dataclass(frozen=True)
class Script:
    """A Lua script, with the digest by which Redis knows it."""

    source: str
    sha: str

    @classmethod
    def of(cls, source: str, *, past_limit: bool) -> Self:
        """A script that is `past_limit` may write while Redis is over its `maxmemory`."""
        if past_limit:
            source = f"#!lua flags=allow-oom\n{source}"
        return cls(source, sha1(source.encode(), usedforsecurity=False).hexdigest())


@cache
def script(name: str, past_limit: bool) -> Script:
    """A file from `lua/`, behind the preludes that define the functions which scripts share."""
    folder = files(__package__) / "lua"
    source = "".join((folder / f"{part}.lua").read_text() for part in ("fence", "usage", name))
    return Script.of(source, past_limit=past_limit or name in _BOOKKEEPING)


@dataclass(slots=True)
class _Call:
    command: Command
    reply: asyncio.Future[Any]
    script: Script | None = None


class Link:
    """A command that fails for a passing reason is sent again until it works or its caller gives up.

    So callers wait out an outage, and every write must be safe to repeat. Once Redis has been full for a few seconds,
    the writes that it refuses raise `StoreFull`.
    """

    def __init__(self, url: str, password: str | None) -> None:
        self.url = url
        self.password = password
        self.address = address(url)
        self._client = connect(url, password)
        self.replication = Replication(self._client)
        self._loop = asyncio.get_running_loop()
        self._ready: list[_Call] = []
        self._sent: list[_Call] = []
        self._retrying: list[_Call] = []
        self._news = asyncio.Event()
        self._trouble: str | None = None
        self._full_since = self._last_full = -inf
        self._found_safe: set[bool] = set()
        """The values of `must_persist` with which `check_is_safe` has passed."""
        self._sender = asyncio.create_task(self._send_forever())

    async def memory_used(self) -> float:
        return await fullest(self._client)

    def call(self, *command: str | bytes | int, script: Script | None = None) -> asyncio.Future[Any]:
        call = _Call(command, self._loop.create_future(), script)
        self._ready.append(call)
        self._news.set()
        return call.reply

    def run(
        self, name: str, keys: tuple[str, ...], *args: str | bytes | int, past_limit: bool = False
    ) -> asyncio.Future[Any]:
        lua = script(name, past_limit or may_use_reserve())
        return self.call("EVALSHA", lua.sha, len(keys), *keys, *args, script=lua)

    async def _send_forever(self) -> None:
        while True:
            await self._news.wait()
            await asyncio.sleep(0)  # Lets the tasks that were woken together add their commands.
            calls = [call for call in self._ready[:MAX_PIPELINE] if not call.reply.done()]
            del self._ready[:MAX_PIPELINE]
            if not self._ready:
                self._news.clear()
            self._sent = calls
            replies = await self._send(calls)
            self._sent = []
            for call, reply in zip(calls, replies, strict=True):
                if isinstance(reply, Exception):
                    self._failed(call, reply)
                elif not call.reply.done():
                    call.reply.set_result(reply)

    async def _send(self, calls: list[_Call]) -> list[Any]:
        try:
            return await exchange(self._client, [call.command for call in calls]) if calls else []
        except Exception as error:
            if isinstance(error, _UNENCODABLE) and len(calls) > 1:  # The others may be other runs' commands.
                return [(await self._send([call]))[0] for call in calls]
            return [error] * len(calls)

    def _failed(self, call: _Call, error: Exception) -> None:
        if isinstance(error, exceptions.NoScriptError) and call.script:
            self._ready.append(_Call(("EVAL", call.script.source, *call.command[2:]), call.reply))
            self._news.set()
        elif _is_full(error) and self._note_full() > FULL_PATIENCE:
            if not call.reply.done():
                call.reply.set_exception(StoreFull(self._explain(error)))
        elif _is_full(error) or isinstance(error, _PASSING) or str(error).startswith(_PASSING_REPLIES):
            if self._trouble is None:
                log.warning("%s Waiting for it.", self._explain(error))
            self._trouble = self._explain(error)
            if not self._retrying:
                self._loop.call_later(random.uniform(0.1, 0.3), self._retry)
            self._retrying.append(call)
        elif not call.reply.done():
            code, _, message = str(error).partition(" ")
            kind = {"FENCED": Fenced, "GAP": Conflict}.get(code)
            other = PermissionDenied if isinstance(error, exceptions.NoPermissionError) else HotplugError
            call.reply.set_exception(kind(message) if kind else other(self._explain(error)))

    def _note_full(self) -> float:
        """For how many seconds Redis has kept refusing writes for lack of memory."""
        now = monotonic()
        if now - self._last_full > FULL_PATIENCE:
            self._full_since = now
        self._last_full = now
        return now - self._full_since

    def fail_waiting(self, why: str) -> None:
        for call in (*self._sent, *self._retrying, *self._ready):
            if not call.reply.done():
                call.reply.set_exception(Unavailable(why))

    def _retry(self) -> None:
        self._ready[:0], self._retrying = self._retrying, []
        self._news.set()

    def _explain(self, error: Exception) -> str:
        if _is_full(error):
            return f"Redis at {self.address} is full. Raise its maxmemory, or delete threads or runs."
        if isinstance(error, exceptions.AuthenticationError | exceptions.NoPermissionError):
            return f"Redis at {self.address} refused this user ({error}). Check the URL's credentials, and the ACL."
        return f"Redis at {self.address} failed: {describe(error).removesuffix('.')}."

    async def scan(self, pattern: str) -> AsyncIterator[str]:
        """The keys that match, on every master of a cluster. Unlike a command, it does not wait out an outage."""
        try:
            async for key in self._client.scan_iter(pattern, 1000):
                yield key.decode()
        except exceptions.NoPermissionError:
            raise PermissionDenied(
                f"Redis at {self.address} does not let this user SCAN, so the threads cannot be listed. "
                "Allow it for the move: ACL SETUSER <user> +scan, or ALLOW_SCAN=1 for deploy/secrets.sh."
            ) from None
        except _PASSING as error:
            raise Unavailable(self._explain(error)) from None

    async def check(self, probe: str) -> None:
        """Raises `Unavailable` at once unless Redis takes writes now, or is merely full. `probe` is an unused key."""
        try:
            await self._client.unlink(probe)
        except (exceptions.RedisError, *_PASSING) as error:
            raise Unavailable(self._explain(error)) from None
        self._trouble = None

    async def check_is_safe(self, *, must_persist: bool) -> None:
        """Raises `Unavailable` if Redis could lose our keys.

        Once it has passed it asks no more, since a master has no replica for a while after a failover.
        """
        if must_persist in self._found_safe:
            return
        try:
            found = await risks(self._client, must_persist=must_persist)
        except (exceptions.RedisError, *_PASSING) as error:
            raise Unavailable(self._explain(error)) from None
        if found:
            raise Unavailable(
                f"Redis at {self.address} could lose data. {' '.join(found)} "
                "To accept that, set HOTPLUG_ALLOW_UNSAFE_REDIS=true."
            )
        self._found_safe.add(must_persist)

    async def aclose(self) -> None:
        await cancel_and_wait(self._sender)
        await self._client.aclose()


def _is_full(error: Exception) -> bool:
    return isinstance(error, exceptions.OutOfMemoryError) or str(error).startswith("OOM")


_LINKS = Shared(Link)


def shared_link(url: str, password: str | None = None) -> AbstractAsyncContextManager[Link]:
    """The stores at one address share a link, so that their commands share a pipeline."""
    return _LINKS.using(url, password)
