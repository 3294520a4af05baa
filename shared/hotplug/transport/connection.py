"""How a process connects to NATS, and what it hears of the connection's fate."""

import asyncio
import logging
import re
import ssl
from collections.abc import Callable
from time import monotonic
from typing import Any
from urllib.parse import urlsplit

from hotplug.data.errors import describe
from hotplug.data.settings import Settings
from hotplug.extensions.secrets import VAULT, without_password

log = logging.getLogger(__name__)


class Connection:
    """Options for `nats.connect`, with callbacks that keep track of what happens."""

    def __init__(self, settings: Settings, name: str) -> None:
        VAULT.add_url(settings.nats_url)
        self.settings = settings
        self.servers = [url.strip() for url in settings.nats_url.split(",") if url.strip()]
        self.address = without_password(", ".join(self.servers))
        self.last_error: Exception | None = None
        self.failed = asyncio.Event()
        """Set by the first error, so that a caller need not wait for a server that refuses."""
        self.closed = asyncio.Event()
        self.reconnected_at = float("-inf")
        self.on_reconnect: list[Callable[[], object]] = []
        self._name = name

    def options(self) -> dict[str, Any]:
        settings = self.settings
        user = urlsplit(self.servers[0]).username or ""
        options: dict[str, Any] = {
            "servers": self.servers,
            "name": self._name,
            "max_reconnect_attempts": -1,
            "reconnect_time_wait": 0.25,
            "ping_interval": 10,
            "max_outstanding_pings": 3,
            "pending_size": 16 * 2**20,
            "error_cb": self._error,
            "reconnected_cb": self._reconnected,
            "closed_cb": self._closed,
        }
        if urlsplit(self.servers[0]).password and re.fullmatch(r"[\w-]+", user):
            options["inbox_prefix"] = f"_INBOX.{user}"  # So that permissions can keep replies private.
        if settings.nats_credentials:
            options["user_credentials"] = str(settings.nats_credentials)
        if settings.nats_tls_ca or settings.nats_tls_cert:
            options["tls"] = context = ssl.create_default_context(cafile=settings.nats_tls_ca)
            if settings.nats_tls_cert:
                context.load_cert_chain(settings.nats_tls_cert, settings.nats_tls_key)
        return options

    async def _error(self, error: Exception) -> None:
        if type(error) is not type(self.last_error):
            log.warning("NATS at %s: %s", self.address, describe(error))
        self.last_error = error
        self.failed.set()

    async def _reconnected(self) -> None:
        log.info("Connected to NATS again")
        self.last_error, self.reconnected_at = None, monotonic()
        for callback in self.on_reconnect:
            callback()

    async def _closed(self) -> None:
        self.closed.set()
