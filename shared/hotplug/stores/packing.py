"""How the stores on Redis and PostgreSQL keep JSON, such as steps and events, and positions."""

from collections.abc import Sequence

from zstandard import DICT_TYPE_RAWCONTENT, ZstdCompressionDict, ZstdCompressor, ZstdDecompressor

from hotplug.types.events import Batch
from hotplug.types.ids import Position

_SEQS = 2**32

_COMMON_TEXT = (
    b'{"input":{"messages":[{"role":"user","content":[{"type":"text","text":""},{"type":"image_url","image_url":'
    b'{"url":"data:image/png;base64,"}}]}]},"tags":[],"context":{"tenant":"","user":""},"config":'
    b'{"run_id":"","began":"","messages":[{"role":"user","content":"","tool_calls":[],"is_error":false,'
    b'"incomplete":false},{"role":"assistant","content":"","tool_calls":[{"id":"call_","name":"","arguments":{}}],'
    b'"is_error":false,"incomplete":false},{"role":"tool","content":"","tool_calls":[],"tool_call_id":"call_",'
    b'"is_error":false,"incomplete":false}],"paused":false}'
    b'{"run_id":"r","root_run_id":"r","component":"agent:","thread_id":"","status":"completed","attempt":1,'
    b'"revision":1,"replica":"runtime-","created":"","updated":"","usage":{"input_tokens":1,"output_tokens":1},'
    b'"cost_usd":0.0,"version":2,"ticket":"q","revision_digest":"","active_seconds":0.0,"steps_stored":1}'
    b'{"kind":"mark","key":"/root","name":"started"}\n{"kind":"message","key":"/root","name":"input.0","message":'
    b'{"role":"user","content":"","tool_calls":[],"tool_call_id":null,"is_error":false,"incomplete":false,'
    b'"opaque":null}}\n{"kind":"result","key":"/root/model.0","value":{"message":{"role":"assistant","content":"",'
    b'"tool_calls":[{"id":"call_","name":"","arguments":{"}}],"tool_call_id":null,"is_error":false,"incomplete":false,'
    b'"opaque":null},"usage":{"input_tokens":0,"output_tokens":0,"cached_tokens":0,"cache_write_tokens":0},"model":"'
    b'"},"usage":{"input_tokens":0,"output_tokens":0,"cached_tokens":0,"cache_write_tokens":0}}\n'
    b'{"kind":"message","key":"/root","name":"model.0","message":{"role":"assistant","content":"'
    b'{"kind":"intent","key":"/root/call.0.0"}\n{"kind":"idempotent_intent"}\n'
    b'{"kind":"result","key":"/root/call.0.0","value":"","execution":{"key":"/root/call.0.0","run_id":"r",'
    b'"call_id":"call_","tool":"","started":"","seconds":0.0,"error":null}}\n'
    b'{"kind":"message","key":"/root","name":"call.0.0","message":{"role":"tool","content":"'
    b'"}}\n{"kind":"result","key":"/root","value":""}\n{"kind":"end","key":"","value":"'
    b'Z","kind":"run.started","level":"info","component":"agent:","payload":{"replica":"runtime-'
    b'Z","kind":"agent.started","level":"info","component":"agent:","payload":{"input":"'
    b'Z","kind":"model.started","level":"info","component":"chat_provider:","payload":{"call_id":"m'
    b'Z","kind":"model.completed","level":"info","component":"chat_provider:-1","text":"","tool_calls":[],"model":"'
    b'Z","kind":"tool.started","level":"info","component":"tool:","payload":{"call_id":"call_'
    b'Z","kind":"tool.completed","level":"info","component":"tool:","name":"","output":"'
    b'Z","kind":"node.started","kind":"node.completed","level":"info","component":"graph:'
    b'Z","kind":"agent.completed","level":"info","component":"agent:","payload":{"output":"'
    b'Z","kind":"run.completed","level":"info","component":"agent:'
    b'Z","kind":"model.delta","level":"info","component":"chat_provider:-1","text":" "}}\n'
    b'{"id":"r","attempt":1,"seq":1,"time":"2027-01-01T00:00:00.000000Z","revision":1,"run":{"run_id":"r",'
    b'"root_run_id":"r","parent_run_id":null,"thread_id":null,"span_id":"","parent_span_id":null},"tags":[],'
    b'"metadata":{},"payload":{"'
)
"""The dictionary, without which a short text would hardly shrink. Stored data needs these very bytes: never edit it."""

_DICTIONARY = ZstdCompressionDict(_COMMON_TEXT, dict_type=DICT_TYPE_RAWCONTENT)
_COMPRESSOR = ZstdCompressor(level=4, dict_data=_DICTIONARY)
_DECOMPRESSOR = ZstdDecompressor(dict_data=_DICTIONARY)

_FORMAT = b"\x02"
"""Starts what is compressed with the dictionary. The first release stored plain JSON, or a frame that needs none."""
_FRAME = b"\x28\xb5\x2f\xfd"


def compress(data: bytes) -> bytes:
    return _FORMAT + _COMPRESSOR.compress(data)


def decompress(stored: bytes) -> bytes:
    if stored.startswith((_FORMAT, _FRAME)):
        return _DECOMPRESSOR.decompress(stored.removeprefix(_FORMAT))
    return stored


def pack(lines: Sequence[bytes]) -> bytes:
    """Lines of JSON repeat themselves a lot: a run's events shrink to about a twentieth."""
    return compress(b"\n".join(lines))


def unpack(data: bytes) -> list[bytes]:
    return decompress(data).split(b"\n")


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
