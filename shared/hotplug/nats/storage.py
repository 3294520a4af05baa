"""How full JetStream is. Once it is wholly full it refuses every write, invokes and heartbeats included.

So large things stop at a share of its limit. NATS tells a client the limit of its account, but not that of the server.
It does refuse to create a stream that is larger than that limit, which answers the same question.
"""

from contextlib import suppress
from time import monotonic

from hotplug.nats.connection import JetStreamError, NatsConnection
from hotplug.types.base import Json
from hotplug.types.errors import StoreFull

WARNING_SHARE = 0.65
ARTIFACT_SHARE = 0.75
INVOKE_SHARE = 0.8
RESERVE_SHARE = 0.9
"""Up to here it takes what ends a run, and replies that travel in parts."""

SHORTAGE = (
    f"JetStream uses over {WARNING_SHARE:.0%} of its storage, and refuses artifacts from {ARTIFACT_SHARE:.0%}. "
    "Delete threads or runs, or give NATS more storage."
)
SMALLEST_LIMIT = 2**20
"""No server is taken to have less."""
KNOWN_FOR_SECONDS = 60
PROBE_TRIES = 3
_TOO_LARGE = (10005, 10023, 10047)


class Storage:
    """Answers whether JetStream has room."""

    def __init__(self, nats: NatsConnection) -> None:
        self._nats = nats
        self._known_size = 0
        """The server's limit is at least this."""
        self._known_until = 0.0

    async def is_short(self) -> bool:
        return not await self._stays_within(WARNING_SHARE, 0)

    async def has_room_for_invokes(self) -> bool:
        return await self._stays_within(INVOKE_SHARE, 0)

    async def check_room(self, size: int, share: float) -> None:
        """Raises `StoreFull` if that many more bytes would take JetStream past a share of its limit."""
        if not await self._stays_within(share, size):
            raise StoreFull(
                f"JetStream is too full for {size:,} more bytes. Delete threads or runs, or give NATS more storage."
            )

    async def _stays_within(self, share: float, size: int) -> bool:
        account = await self._nats.jetstream("INFO")
        copies = self._nats.settings.stream_replicas or (3 if self._nats.driver.clustered else 1)
        tier: Json = (account.get("tiers") or {}).get(f"R{copies}", account)
        needed = (tier["storage"] + size * copies) / share
        if (limit := tier["limits"]["max_storage"]) > 0:
            return bool(needed <= limit)
        return await self._server_has(int(needed / copies))

    async def _server_has(self, size: int) -> bool:
        if size <= SMALLEST_LIMIT or (size <= self._known_size and monotonic() < self._known_until):
            return True
        for asked in (2 * size, size):  # The larger one saves asking again soon.
            if await self._can_reserve(asked):
                self._known_size = asked
                self._known_until = monotonic() + KNOWN_FOR_SECONDS
                return True
        return False

    async def _can_reserve(self, size: int) -> bool:
        """Creates an empty stream of that size, and deletes it again."""
        names = self._nats.names
        name = names.stream("probe")
        config = {"name": name, "subjects": [names.subject("probe")], "storage": "file", "max_bytes": size}
        for _ in range(PROBE_TRIES):
            try:
                await self._nats.jetstream(f"STREAM.CREATE.{name}", config)
            except JetStreamError as error:
                # Another replica's probe may be in the way: it is asking too, or it died as it asked.
                if not await self._delete_probe(name):
                    return error.number not in _TOO_LARGE
            else:
                await self._delete_probe(name)
                return True
        return True

    async def _delete_probe(self, name: str) -> bool:
        """False if there was none."""
        with suppress(JetStreamError):
            await self._nats.jetstream(f"STREAM.DELETE.{name}")
            return True
        return False
