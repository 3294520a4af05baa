"""What happens when a caller hangs up, as OpenAI's clients do at their timeout.

Without an idempotency key the caller cannot come back to its run, so the run is cancelled. The client then sends the
request again by itself, and a new run would repeat the tools that had finished. So the hang-up is noted in NATS, where
every gateway finds it, and that retry is refused.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta

from fastapi import Request
from pydantic import BaseModel
from starlette.requests import ClientDisconnect

from hotplug.events.run import Run
from hotplug.nats.connection import JetStreamError
from hotplug.types.base import utc_now
from hotplug_gateway.gateway import Gateway
from hotplug_gateway.idempotency import STREAM, digest_of, keyed_id, write_to_stream

RETRY_COUNT = "x-stainless-retry-count"
"""The header in which OpenAI's clients say how often they have sent this request before."""
RETRY_WINDOW = timedelta(minutes=2)
"""How long after a hang-up its retry may come."""
_CALLER_HEADERS = ("authorization", "hotplug-tenant", "hotplug-user")


class HangUps:
    """The hang-ups of one request and its retries. They do not matter if it has an idempotency key."""

    def __init__(self, gateway: Gateway, request: Request, body: BaseModel, idempotency_key: str | None) -> None:
        self._gateway = gateway
        self._nats = gateway.client.nats
        self._headers = request.headers
        self._body = body
        self._has_key = bool(idempotency_key)

    async def abandoned_run(self) -> str | None:
        """If this request is a client's own retry after it hung up, the id of the run that it left."""
        if self._has_key or self._headers.get(RETRY_COUNT, "0") == "0":
            return None
        try:
            note = await self._nats.stored(STREAM, last_by_subj=self._subject())
        except JetStreamError as error:
            if error.status == 404:  # Nothing has made the stream yet.
                return None
            raise
        if note is None or utc_now() - datetime.fromisoformat(note.time) > RETRY_WINDOW:
            return None
        return note.data.decode()

    @contextmanager
    def watching(self, run: Run) -> Iterator[None]:
        """Cancels the run if the caller hangs up during the block."""
        try:
            yield
        except (ClientDisconnect, asyncio.CancelledError):
            if not self._has_key:
                self._gateway.service.tasks.spawn(run.cancel())
                if RETRY_COUNT in self._headers:
                    self._gateway.service.tasks.spawn(self._note(run.run_id))
            raise

    async def _note(self, run_id: str) -> None:
        subject = self._subject()
        await write_to_stream(self._nats, lambda: self._nats.store(subject, run_id.encode()))

    def _subject(self) -> str:
        """The same for the same body from the same caller."""
        caller = [self._headers.get(name) for name in _CALLER_HEADERS]
        return self._nats.names.subject(f"{STREAM}.hang-up.{keyed_id(digest_of(self._body).hex(), *caller)}")
