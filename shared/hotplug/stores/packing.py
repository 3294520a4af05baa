"""How the stores on Redis and PostgreSQL keep steps, events and positions."""

from collections.abc import Sequence

from zstandard import ZstdCompressor, ZstdDecompressor

from hotplug.types.events import Batch
from hotplug.types.ids import Position

_COMPRESSOR, _DECOMPRESSOR = ZstdCompressor(level=1), ZstdDecompressor()
_SEQS = 2**32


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


def score_of(position: Position) -> int:
    """A position as one number, which a double holds exactly."""
    return position.attempt * _SEQS + position.seq


def position_of(score: bytes | int | None) -> Position:
    return Position(*divmod(int(score or 0), _SEQS))
