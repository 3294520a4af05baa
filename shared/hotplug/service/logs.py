"""A service's log: on stderr, with no secret in it, and with the ids of the run and the trace that a line is about."""

import logging
import sys
import threading
from datetime import UTC, datetime

from hotplug.events.observers import CURRENT_RUN, trace_headers, trace_id
from hotplug.events.redaction import masked
from hotplug.extensions.secrets import MASKER
from hotplug.types.base import Json, encode
from hotplug.types.settings import Settings

_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message"}


class _Formatter(logging.Formatter):
    """Writes a record as a line of text or of JSON, with its secrets masked."""

    def __init__(self, service: str, *, as_json: bool) -> None:
        super().__init__()
        self._service = service
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC)
        message = _message(record)
        fields = masked(_ids() | _extra(record))
        trace = _safe(self.formatException(record.exc_info)) if record.exc_info else None
        if self._as_json:
            line = {"time": time, "level": record.levelname.lower(), "service": self._service, "logger": record.name}
            line["message"] = message
            line |= {key: value for key, value in fields.items() if key not in line}
            if trace:
                line["exception"] = trace
            return encode(line).decode()
        stamp = f"{time:%Y-%m-%d %H:%M:%S},{time.microsecond // 1000:03d}"
        pairs = [f"{key}={value}" for key, value in fields.items()]
        text = " ".join([stamp, record.levelname, f"{self._service}:", message, *pairs])
        return f"{text}\n{trace}" if trace else text


def _message(record: logging.LogRecord) -> str:
    """Left to itself, `logging` would report a faulty call by printing its arguments, unmasked."""
    try:
        return _safe(record.getMessage())
    except (TypeError, ValueError, KeyError):
        return _safe(f"{record.msg} {record.args}")


def _ids() -> dict[str, Json]:
    run = CURRENT_RUN.get()
    ids = {"run_id": run.run_id, "trace_id": trace_id(run)} if run else {}
    if header := trace_headers().get("traceparent"):
        _, trace, span, *_ = header.split("-")
        ids["trace_id"] = trace
        if not run or header != run.traceparent:
            ids["span_id"] = span
    return ids


def _extra(record: logging.LogRecord) -> dict[str, Json]:
    given = {key: value for key, value in vars(record).items() if key not in _STANDARD}
    return {key: value if isinstance(value, int | float | None) else _safe(str(value)) for key, value in given.items()}


def _safe(text: str) -> str:
    return MASKER.mask(text).encode(errors="backslashreplace").decode()


def configure(settings: Settings, service: str) -> None:
    for url in (*settings.nats_url.split(","), settings.redis_url):
        MASKER.add_url(url)
    as_json = settings.log_format == "json" if settings.log_format else not sys.stderr.isatty()
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(service, as_json=as_json))
    logging.basicConfig(level=settings.log_level.upper(), handlers=[handler], force=True)
    logging.captureWarnings(True)
    threading.excepthook = sys.unraisablehook = _log_uncaught


def _log_uncaught(uncaught: "threading.ExceptHookArgs | sys.UnraisableHookArgs") -> None:
    """Python's own hooks would print the traceback unmasked."""
    if uncaught.exc_type is not SystemExit:
        logging.getLogger(__name__).error("Nothing caught an exception", exc_info=uncaught.exc_value)
