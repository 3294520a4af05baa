"""How the stores on Redis and PostgreSQL keep JSON, such as steps and events, and positions."""

import operator
import re
from collections.abc import Sequence

import zstandard
from zstandard import ZstdCompressionDict, ZstdCompressionParameters, ZstdCompressor, ZstdDecompressor

from hotplug.stores import dictionaries
from hotplug.types.events import Batch
from hotplug.types.ids import Position

_SEQS = 2**32
_RUN_ID = re.compile(rb'\{"id":"([\w-]+)\.')

# A value's first byte tells its format. The first release stored plain JSON, or a frame that needs no dictionary.
_FORMAT_2 = b"\x02"
_FORMAT_3 = b"\x03"
_FRAME = zstandard.FRAME_HEADER


def _dictionary(text: bytes) -> ZstdCompressionDict:
    return ZstdCompressionDict(text, dict_type=zstandard.DICT_TYPE_RAWCONTENT)


def _compressor(strategy: int) -> ZstdCompressor:
    parameters = ZstdCompressionParameters(
        format=zstandard.FORMAT_ZSTD1_MAGICLESS, strategy=strategy, min_match=5, search_log=3
    )
    return ZstdCompressor(dict_data=_dictionary(dictionaries.FORMAT_3), compression_params=parameters)


_LONG = 16 * 1024
"""From this many bytes, as in a batch of deltas, a quick search shrinks text about as well as a thorough one."""
_THOROUGH = _compressor(zstandard.STRATEGY_GREEDY)
_QUICK = _compressor(zstandard.STRATEGY_FAST)
_DECOMPRESSOR = ZstdDecompressor(_dictionary(dictionaries.FORMAT_3), format=zstandard.FORMAT_ZSTD1_MAGICLESS)
_OLD_DECOMPRESSOR = ZstdDecompressor(_dictionary(dictionaries.FORMAT_2))


def compress(data: bytes) -> bytes:
    compressor = _THOROUGH if len(data) < _LONG else _QUICK
    return _FORMAT_3 + compressor.compress(data)


def decompress(stored: bytes) -> bytes:
    if stored.startswith(_FORMAT_3):
        return _DECOMPRESSOR.decompress(stored[1:])
    if stored.startswith((_FORMAT_2, _FRAME)):
        return _OLD_DECOMPRESSOR.decompress(stored.removeprefix(_FORMAT_2))
    return stored


def pack(lines: Sequence[bytes]) -> bytes:
    """Lines of JSON repeat themselves a lot: a run's events shrink to about a twentieth."""
    return compress(b"\n".join(lines))


def unpack(data: bytes) -> list[bytes]:
    return decompress(data).split(b"\n")


def pack_batch(batch: Batch) -> bytes:
    """The first line is the batch's position. If it has the run's id too, each event is stored without its start."""
    head = b"%d %d" % (batch.attempt, batch.first_seq)
    if batch.lines and (found := _RUN_ID.match(batch.lines[0])):
        starts = _event_starts(found[1], batch)
        if all(map(bytes.startswith, batch.lines, starts)):
            return pack([head + b" " + found[1], *map(bytes.removeprefix, batch.lines, starts)])
    return pack([head, *batch.lines])


def unpack_batch(data: bytes, after: Position | None = None, limit: int | None = None) -> Batch:
    """With `after` and `limit`, only those events are made whole. A batch may hold several pages."""
    head, *lines = unpack(data)
    attempt, first_seq, *run_id = head.split()
    batch = Batch(int(attempt), int(first_seq), lines)
    if after is not None:
        batch = batch.after(after)
    batch = batch._replace(lines=batch.lines[:limit])
    if run_id:
        return batch._replace(lines=list(map(operator.add, _event_starts(run_id[0], batch), batch.lines)))
    return batch


def _event_starts(run_id: bytes, batch: Batch) -> list[bytes]:
    """The fields of each event that follow from its position. They differ in every event, and so compress badly."""
    template = b'{"id":"%s.%d.%%d","attempt":%d,"seq":%%d,' % (run_id, batch.attempt, batch.attempt)
    return [template % (seq, seq) for seq in range(batch.first_seq, batch.first_seq + len(batch.lines))]


def score_of(position: Position) -> int:
    """A position as one number, which a double holds exactly."""
    return position.attempt * _SEQS + position.seq


def position_of(score: bytes | int | None) -> Position:
    return Position(*divmod(int(score or 0), _SEQS))
