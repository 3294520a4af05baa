"""Lengths of time, as people write them."""

import re
from datetime import timedelta
from typing import Annotated

from pydantic import PlainValidator, WithJsonSchema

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
