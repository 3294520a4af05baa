"""How a process connects to NATS, and what it hears of the connection's fate."""

import asyncio
import logging
import re
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from time import monotonic
from typing import Any
from urllib.parse import urlsplit

from hotplug.extensions.secrets import MASKER, read_file, without_password
from hotplug.types.errors import InvalidRequest, PermissionDenied, describe
from hotplug.types.settings import Settings

log = logging.getLogger(__name__)

_VIOLATION = re.compile(r'permissions violation for (publish|subscription) to "(.*?)"', re.IGNORECASE)
_REMEMBERED_DENIALS = 1000


class ConnectionMonitor:
    """The options of one connection, with callbacks that keep track of what happens."""

    def __init__(self, settings: Settings, name: str) -> None:
        MASKER.add_url(settings.nats_url)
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
        self._last_heartbeat: float | None = None
        """When NATS last stored this process's heartbeat. None in a process that sends none."""
        self._stall_ended_at = float("-inf")
        self._denied: dict[tuple[str, str], float] = {}
        """When NATS last refused each action on each subject, in lower case as nats-py reports it."""
        self._waiting: dict[asyncio.Timeout, str] = {}

    @property
    def trusts_heartbeats(self) -> bool:
        """Whether a missing heartbeat means that its replica has gone.

        Heartbeats also expire while NATS is away or stalls. After that, replicas need some time to send new ones.
        """
        back_at = max(self.reconnected_at, self._stall_ended_at)
        return not self._is_stalled and monotonic() - back_at >= self.settings.ack_wait / 2

    @property
    def _is_stalled(self) -> bool:
        """A stall breaks no connection. It shows in a gap between this process's own heartbeats."""
        return self._last_heartbeat is not None and monotonic() - self._last_heartbeat > self.settings.ack_wait / 2

    def note_first_connection(self) -> None:
        """Counts a failed try to connect as a stall, since NATS may have been away for the other replicas too."""
        if self.failed.is_set():
            self._stall_ended_at = monotonic()

    def expect_heartbeats(self) -> None:
        """Called when this process starts to send heartbeats. From then on, a gap between two counts as a stall."""
        self._last_heartbeat = monotonic()

    def note_heartbeat(self) -> None:
        """Called when NATS has stored a heartbeat of this process."""
        if self._is_stalled:
            self._stall_ended_at = monotonic()
        if self._last_heartbeat is not None:
            self._last_heartbeat = monotonic()

    def client_options(self) -> dict[str, Any]:
        """For `nats.connect`."""
        return {
            "servers": self.servers,
            "name": self._name,
            "max_reconnect_attempts": -1,
            "reconnect_time_wait": 0.25,
            "ping_interval": 2,  # A server that falls silent is left for another after about ten seconds.
            "max_outstanding_pings": 4,
            "pending_size": 16 * 2**20,
            "error_cb": self._error,
            "reconnected_cb": self._reconnected,
            "closed_cb": self._closed,
            **self._credentials(),
            **self._tls(),
        }

    def _credentials(self) -> dict[str, Any]:
        settings = self.settings
        url = urlsplit(self.servers[0])
        options: dict[str, Any] = {}
        if bool(settings.nats_user) != bool(settings.nats_password_file):
            raise InvalidRequest("HOTPLUG_NATS_USER and HOTPLUG_NATS_PASSWORD_FILE go together. Set both.")
        if settings.nats_password_file:
            options |= {"user": settings.nats_user, "password": read_file(settings.nats_password_file)}
        if settings.nats_credentials:
            options["user_credentials"] = str(settings.nats_credentials)
        user = settings.nats_user or (url.username if url.password else None)
        if user and re.fullmatch(r"[\w-]+", user):
            options["inbox_prefix"] = f"_INBOX.{user}"  # So that permissions can keep replies private.
        return options

    def _tls(self) -> dict[str, Any]:
        settings = self.settings
        if not (settings.nats_tls_ca or settings.nats_tls_cert):
            return {}
        try:
            context = ssl.create_default_context(cafile=settings.nats_tls_ca)
            if settings.nats_tls_cert:
                context.load_cert_chain(settings.nats_tls_cert, settings.nats_tls_key)
        except OSError as error:
            raise InvalidRequest(
                f"The files in HOTPLUG_NATS_TLS_CA, _CERT and _KEY cannot be used ({describe(error)}). "
                "Each must be readable and in PEM, and the key must be the certificate's."
            ) from None
        return {"tls": context}

    def denial(self, subject: str, seconds: float) -> PermissionDenied | None:
        """Why a request of that many seconds ago went unanswered, if NATS refused it or its inbox."""
        if self._denied.get(("publish", subject.lower()), float("-inf")) >= monotonic() - seconds - 1:
            return _denial("publish", subject)
        inboxes = (each for action, each in self._denied if action == "subscribe" and each.startswith("_inbox."))
        return next((_denial("subscribe", "_INBOX" + inbox.removeprefix("_inbox")) for inbox in inboxes), None)

    @asynccontextmanager
    async def unless_denied(self, subject: str) -> AsyncIterator[None]:
        """Raises `TimeoutError` as soon as NATS refuses a publish to the subject, since no answer will come."""
        async with asyncio.timeout(None) as limit:
            self._waiting[limit] = subject.lower()
            try:
                yield
            finally:
                del self._waiting[limit]

    def _note_denial(self, action: str, subject: str) -> None:
        if self._denied.pop((action, subject), None) is None:
            log.warning("%s", _denial(action, subject).message)
        self._denied[action, subject] = monotonic()
        if len(self._denied) > _REMEMBERED_DENIALS:
            del self._denied[next(iter(self._denied))]
        for limit, awaited in self._waiting.items():
            if (action, subject) == ("publish", awaited) and not limit.expired():
                limit.reschedule(0)

    async def _error(self, error: Exception) -> None:
        if violation := _VIOLATION.search(str(error)):
            self._note_denial("publish" if violation[1].lower() == "publish" else "subscribe", violation[2].lower())
            return
        if self.last_error and isinstance(error, BrokenPipeError | ConnectionResetError):
            return  # A server hangs up after it has given its reason, and the reason says more.
        if type(error) is not type(self.last_error):
            log.warning("NATS at %s: %s", self.address, describe(error))
        self.last_error = error
        self.failed.set()

    async def _reconnected(self) -> None:
        log.info("Connected to NATS again")
        self.last_error = None
        self.reconnected_at = monotonic()
        for callback in self.on_reconnect:
            callback()

    async def _closed(self) -> None:
        self.closed.set()


def _denial(action: str, subject: str) -> PermissionDenied:
    return PermissionDenied(
        f"NATS does not let this user {action} to {subject[:200]}. "
        "Connect as a user who may (HOTPLUG_NATS_USER), and check HOTPLUG_NAMESPACE."
    )
