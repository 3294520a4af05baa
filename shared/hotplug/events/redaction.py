"""Keeps secrets out of events. What the model and the caller get is never changed."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pydantic import model_validator

from hotplug.events.sensitive import SensitiveValues
from hotplug.extensions.secrets import MASK, MASKER, MIN_SECRET_LENGTH, is_secret_key
from hotplug.types.base import Json, StrictModel, decode, encode
from hotplug.types.events import DELTAS, Event, matches_any

_LONG_NUMBER = 10 ** (MIN_SECRET_LENGTH - 1)
_OUR_KINDS = re.compile(r"(run|agent|model|graph|interrupt|registry|listener)\.|tool\.(?!progress)")
_NO_CONTENT = frozenset({
    "call_id", "checkpoint_id", "code", "error", "event", "finish_reason", "id", "index", "interrupts", "keys", "kind",
    "model", "name", "node", "problems", "replica", "retry_in", "round", "route", "skipped", "target", "tool_calls",
    "tries", "until", "usage", "input_tokens", "output_tokens", "cached_tokens", "cache_write_tokens",
})  # fmt: skip


def masked(value: Json) -> Json:
    """`value` with secrets masked, by key and by value, at any depth. It is the same object if it held none."""
    return _scrubbed(value, is_secret_key, MASKER.mask) if _holds_secret(value) else value


def _holds_secret(value: Json) -> bool:
    """Nearly every event holds none, so this first look builds nothing."""
    secrets = MASKER.values
    pending = [value]
    for item in pending:
        if isinstance(item, str):
            continue
        if isinstance(item, dict):
            if any(map(is_secret_key, item)):
                return True
            pending += item.values()
            if secrets:
                pending += item
        elif isinstance(item, (list, tuple)):
            pending += item
    if not secrets:
        return False
    texts = [item if isinstance(item, str) else str(item) for item in pending if isinstance(item, str | int)]
    text = "\0".join(texts)
    return any(map(text.__contains__, secrets))


def _scrubbed(value: Json, hides: Callable[[str], bool], mask: Callable[[str], str]) -> Json:
    """Masks the values under the keys that it `hides`, and all text. The same object if nothing changed."""
    clean = value
    if isinstance(value, str):
        clean = mask(value)
    elif isinstance(value, dict):
        clean = {
            mask(key): MASK if hides(key) and item is not None else _scrubbed(item, hides, mask)
            for key, item in value.items()
        }
    elif isinstance(value, list | tuple):
        clean = type(value)(_scrubbed(item, hides, mask) for item in value)
    elif isinstance(value, int) and abs(value) >= _LONG_NUMBER and mask(str(value)) != str(value):
        clean = MASK
    return value if clean == value else clean


def masked_values(value: Json) -> Json:
    """Masks by value alone: for a schema, in which `password` names a property and holds no secret."""
    return _scrubbed(decode(encode(value)), lambda key: False, MASKER.mask) if MASKER.values else value


def concealed(part: str, value: Json, sensitive: Sequence[str]) -> Json:
    """A tool's `arguments` or `output`, without what its descriptor marks as sensitive."""
    if part in sensitive:
        return MASK
    if sensitive and isinstance(value, dict):
        return {key: MASK if f"{part}.{key}" in sensitive else item for key, item in value.items()}
    return value


def without_sensitive(event: Event, sensitive: SensitiveValues) -> Event:
    """Deltas are masked as they are made, by `Holdback`, and views are made from events that were masked already."""
    if event.kind in DELTAS or event.kind.startswith("view."):
        return event
    if not _OUR_KINDS.match(event.kind):
        return carrying(event, {key: sensitive.mask(item) for key, item in event.payload.items()})
    payload = sensitive.mask_content(event.payload)
    if "raw" in payload:
        payload["raw"] = MASK  # It has the model's answer in pieces, in which no value would be found.
    return carrying(event, payload)


def carrying(event: Event, payload: Mapping[str, Json]) -> Event:
    """The event with that payload. If it differs it says `redacted: true`, so that nobody takes it for the truth."""
    if payload is event.payload or payload == event.payload:
        return event
    return event.replace(payload={**payload, "redacted": True})


def mapping_in(event: Event, field: str) -> dict[str, Json]:
    """A payload's field, such as `error`. Empty where a redactor has taken it, or put something else in its place."""
    value = event.payload.get(field)
    return value if isinstance(value, dict) else {}


def detached(event: Event) -> Event:
    """A copy that shares nothing with the engine's own values, for code that might change it."""
    if event.kind in DELTAS and not event.metadata and "redacted" not in event.payload:
        payload = dict(event.payload)
        metadata = {}
    else:
        payload, metadata = decode(encode((event.payload, event.metadata)))
    return event.replace(payload=payload, metadata=metadata)


class Rules(StrictModel):
    """What a reader may not see, beyond secrets. The word `summary` stands for `{summary: true}`."""

    summary: bool = False
    """Keeps ids, names, counts and error codes, and no content."""
    keys: tuple[str, ...] = ()
    """Globs, in any letter case. What is under such a key is masked, at any depth."""
    patterns: tuple[re.Pattern[str], ...] = ()
    """Regular expressions, whose matches are masked in all text."""
    keep_deltas: bool = False
    """With `patterns` a delta carries no text unless this is set, since a match could be split between two."""

    @model_validator(mode="before")
    @classmethod
    def _in_short(cls, given: Any) -> Any:
        return {"summary": True} if given == "summary" else given

    def apply(self, event: Event) -> Event:
        """The event as this reader gets it. The rules reach its payload and its metadata."""
        if not (self.summary or self.keys or self.patterns):
            return event
        metadata = {} if self.summary else self._clean(event.metadata)
        event = carrying(event, self._payload(event))
        return event if metadata == event.metadata else event.replace(metadata=metadata)

    def _payload(self, event: Event) -> dict[str, Json]:
        payload = event.payload
        if self.summary:
            payload = _summary(payload) if _OUR_KINDS.match(event.kind) else {}
        elif self.patterns and event.kind in DELTAS and not self.keep_deltas:
            payload = payload | {"text": ""}
        elif event.kind == "model.completed" and "raw" in payload:
            payload = payload | {"raw": MASK}  # It has the same content in pieces, where no rule would find it.
        return self._clean(payload)

    def _clean(self, value: dict[str, Json]) -> dict[str, Json]:
        clean: dict[str, Json] = _scrubbed(value, self._hides, self._mask) if self.keys or self.patterns else value
        return clean

    def _hides(self, key: str) -> bool:
        return matches_any(key.lower(), tuple(map(str.lower, self.keys)))

    def _mask(self, text: str) -> str:
        for pattern in self.patterns:
            text = pattern.sub(lambda match: match[0] and MASK, text)
        return text


def _summary(value: Json) -> Json:
    """Only what is known to hold no content stays, so a field that is added later is left out."""
    if isinstance(value, list | tuple):
        return [_summary(item) for item in value]
    if isinstance(value, dict):
        return {key: _summary(item) for key, item in value.items() if key in _NO_CONTENT}
    return value


class Holdback:
    """Masks streamed text. An end that could be the start of a secret, or of a sensitive value, waits for more."""

    def __init__(self, sensitive: SensitiveValues | None = None) -> None:
        self._sensitive = SensitiveValues() if sensitive is None else sensitive
        self._held = ""
        self._held_as_sensitive = ""
        """It comes before `_held` in the stream, and has its secrets masked already."""

    @property
    def held(self) -> str:
        """What is left to show when the stream ends."""
        text = self._held_as_sensitive + MASKER.mask(self._held)
        return text if self._sensitive.is_empty else self._sensitive.mask_text(text)

    def feed(self, text: str) -> str:
        """What can be shown now."""
        if MASKER.values:
            text = self._without_secrets(text)
        if self._sensitive.is_empty:
            return text
        text = self._held_as_sensitive + text
        cut = self._sensitive.safe_length(text)
        self._held_as_sensitive = text[cut:]
        return self._sensitive.mask_text(text[:cut])

    def _without_secrets(self, text: str) -> str:
        text = self._held + text
        if not MASKER.opening.search(text):
            self._held = ""
            return text
        cut = min(_start_of_part(text, secret) for secret in MASKER.values)
        while (earlier := min(_start_across(text, secret, cut) for secret in MASKER.values)) < cut:
            cut = earlier
        self._held = text[cut:]
        return MASKER.mask(text[:cut])


def _start_of_part(text: str, secret: str) -> int:
    start = text.find(secret[0], max(0, len(text) - len(secret) + 1))
    while start >= 0 and not secret.startswith(text[start:]):
        start = text.find(secret[0], start + 1)
    return start if start >= 0 else len(text)


def _start_across(text: str, secret: str, cut: int) -> int:
    """Where a whole secret starts that a cut there would split; or the cut."""
    start = text.find(secret, max(0, cut - len(secret) + 1))
    return start if 0 <= start < cut else cut
