"""What the stores on Redis share."""

from collections.abc import Sequence
from uuid import uuid4

from zstandard import ZstdCompressor, ZstdDecompressor

from hotplug.stores.redis.keys import Keys
from hotplug.stores.redis.link import Link
from hotplug.types.errors import Unavailable
from hotplug.types.events import Batch

_COMPRESSOR, _DECOMPRESSOR = ZstdCompressor(level=1), ZstdDecompressor()


class RedisStore:
    def __init__(self, link: Link, keys: Keys, kind: str) -> None:
        self._link = link
        self._keys = keys
        self._kind = kind

    async def identity(self) -> str:
        found: bytes = await self._link.run("identity", (self._keys.identity(self._kind),), str(uuid4()))
        return found.decode()

    async def check(self) -> None:
        await self._link.check(self._keys.identity("probe"))

    async def give_up_if_away(self) -> None:
        try:
            await self.check()
        except Unavailable as error:
            self._link.fail_waiting(error.message)


def pack(lines: Sequence[bytes]) -> bytes:
    """Lines of JSON repeat themselves a lot: a run's events shrink to about a twentieth."""
    return _COMPRESSOR.compress(b"\n".join(lines))


def unpack(data: bytes) -> list[bytes]:
    return _DECOMPRESSOR.decompress(data).split(b"\n")


def pack_batch(batch: Batch) -> bytes:
    return pack([b"%d %d" % (batch.attempt, batch.first_seq), *batch.lines])


def unpack_batch(data: bytes) -> Batch:
    head, *lines = unpack(data)
    attempt, first_seq = map(int, head.split())
    return Batch(attempt, first_seq, lines)
