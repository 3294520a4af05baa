"""Lengths and points of time, as people write them."""

import re
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Annotated

from pydantic import AfterValidator, PlainValidator, WithJsonSchema

_TEXT = re.compile(r"(\d+(?:\.\d+)?) ?(ms|s|m|h|d|)", re.ASCII)
_UNITS = {"ms": 0.001, "": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
MAX_SECONDS = 100 * 365 * 86400


def seconds_in(duration: object) -> float:
    """Raises `ValueError` unless it is seconds, a `timedelta`, or text such as `90s`, `5m`, `24h` and `3d`."""
    if isinstance(duration, timedelta):
        seconds = duration.total_seconds()
    elif isinstance(duration, int | float) and not isinstance(duration, bool):
        seconds = duration
    elif isinstance(duration, str) and (match := _TEXT.fullmatch(duration.strip())):
        seconds = float(match[1]) * _UNITS[match[2]]
    else:
        raise ValueError(f"{duration!r:.40} is not a duration. Write seconds, or text such as 90s, 5m, 24h or 3d")
    if not 0 <= seconds <= MAX_SECONDS:
        raise ValueError(f"A duration must be from 0 to 100 years, and {duration!r:.40} is not")
    return float(seconds)


Duration = Annotated[
    float,
    PlainValidator(seconds_in),
    WithJsonSchema({"anyOf": [{"type": "number", "minimum": 0}, {"type": "string", "pattern": f"^{_TEXT.pattern}$"}]}),
]
"""In seconds, once it has been read."""


def _above_zero(seconds: float) -> float:
    if not seconds:
        raise ValueError("This must be longer than 0 seconds")
    return seconds


PositiveDuration = Annotated[Duration, AfterValidator(_above_zero)]


def time_in(time: object) -> datetime:
    """Raises `ValueError` unless it is a time with its zone: a `datetime`, or text in ISO 8601."""
    with suppress(ValueError):
        found = datetime.fromisoformat(time) if isinstance(time, str) else time
        if isinstance(found, datetime) and found.utcoffset() is not None:
            return found
    raise ValueError(f"{time!r:.60} is not a time with its zone. Write it like 2030-01-31T09:00:00+01:00")


def duration_or_time(value: object) -> float | datetime:
    """Raises `ValueError` if it is neither."""
    is_time = isinstance(value, datetime) or (isinstance(value, str) and ":" in value)
    return time_in(value) if is_time else seconds_in(value)
