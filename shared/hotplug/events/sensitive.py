"""Keeps a tool's `sensitive` output out of the events of whatever it is passed on to.

Expressions and code can put a value anywhere, so it is recognised by what it is, as a secret is. Unlike a secret, it is
known to one run alone, and is looked for only in the fields of an event that hold content.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator

from hotplug.extensions.secrets import MASK, MASKER, MIN_SECRET_LENGTH
from hotplug.types.base import Json, encode

MIN_LENGTH_IN_TEXT = 3
"""A shorter value is masked where it is a field's whole value, but is not looked for inside text."""

_CONTENT_FIELDS = frozenset({"answer", "arguments", "input", "message", "output", "payload", "text"})


class SensitiveValues:
    """The sensitive outputs of one run, and every value inside them."""

    def __init__(self) -> None:
        self._values: set[bytes] = set()
        """Each as JSON."""
        self._texts: set[str] = set()
        """How they read when they are part of a longer text."""
        self._lengths: defaultdict[str, set[int]] = defaultdict(set)
        """Of the texts, by their first characters. With this, a search costs the same however many there are."""
        self._sorted_texts: list[str] = []
        self.is_empty = True

    def add(self, output: Json) -> None:
        for value in _parts(output):
            self._values.add(encode(value))
            self.is_empty = False
            if not isinstance(value, dict | list | bool):
                self._add_text(str(value))
        if isinstance(output, dict | list) and output:
            self._add_text(encode(output).decode())

    def _add_text(self, text: str) -> None:
        """Also as JSON writes it, and as it is left once a secret inside it has been masked."""
        for spelling in (text, encode(text).decode()[1:-1], MASKER.mask(text)):
            if len(spelling) >= MIN_LENGTH_IN_TEXT:
                self._texts.add(spelling)
                self._lengths[spelling[:MIN_LENGTH_IN_TEXT]].add(len(spelling))

    def mask_content(self, payload: Json) -> Json:
        """Masks within the content of one of Hotplug's own events. Its ids, names and counts stay as they are."""
        if isinstance(payload, list | tuple):
            return type(payload)(map(self.mask_content, payload))
        if isinstance(payload, dict):
            return {
                key: self.mask(item) if key in _CONTENT_FIELDS else self.mask_content(item)
                for key, item in payload.items()
            }
        return payload

    def mask(self, value: Json) -> Json:
        """Masks at any depth. An object or a list that is sensitive as a whole is masked with its keys."""
        if encode(value) in self._values:
            return MASK
        if isinstance(value, str):
            return self.mask_text(value)
        if isinstance(value, list | tuple):
            return type(value)(map(self.mask, value))
        if isinstance(value, dict):
            return {self.mask_text(key): self.mask(item) for key, item in value.items()}
        return value

    def mask_text(self, text: str) -> str:
        pieces = []
        shown_from = 0
        for start, end in self._matches(text):
            if start >= shown_from:
                pieces += [text[shown_from:start], MASK]
            shown_from = max(shown_from, end)
        return "".join([*pieces, text[shown_from:]])

    def safe_length(self, text: str) -> int:
        """How much of a streamed text can be masked now. The rest may be the start of a value, and has to wait."""
        possible_starts = (start for start in range(len(text)) if self._could_go_on(text, start))
        cut = next(possible_starts, len(text))
        if cut == 0:  # A long value arrives in many pieces, and must not be searched again for each.
            return 0
        for start, end in reversed(list(self._matches(text))):
            if start < cut < end:
                cut = start
        return cut

    def _could_go_on(self, text: str, start: int) -> bool:
        """Whether some sensitive text begins with all of `text` from `start` on."""
        remaining = len(text) - start
        lengths = self._lengths.get(text[start : start + MIN_LENGTH_IN_TEXT], ())
        if remaining >= MIN_LENGTH_IN_TEXT and remaining > max(lengths, default=0):
            return False
        if len(self._sorted_texts) != len(self._texts):
            self._sorted_texts = sorted(self._texts)
        tail = text[start:]
        index = bisect_left(self._sorted_texts, tail)
        return index < len(self._sorted_texts) and self._sorted_texts[index].startswith(tail)

    def _matches(self, text: str) -> Iterator[tuple[int, int]]:
        """Where sensitive texts start and end, in the order of their starts. A short one counts only as a word."""
        for start in range(len(text)):
            for length in self._lengths.get(text[start : start + MIN_LENGTH_IN_TEXT], ()):
                end = start + length
                if end > len(text) or text[start:end] not in self._texts:
                    continue
                if length >= MIN_SECRET_LENGTH or not _inside_word(text, start, end):
                    yield start, end


def _inside_word(text: str, start: int, end: int) -> bool:
    """Only ASCII neighbours count, since many scripts put no spaces between words."""
    neighbours = text[max(start - 1, 0) : start] + text[end : end + 1]
    return any(each.isascii() and each.isalnum() for each in neighbours)


def _parts(value: Json) -> Iterator[Json]:
    """The value and all those inside it, but for the empty ones, which say nothing."""
    if value not in (None, "", [], {}):
        yield value
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        for item in items:
            yield from _parts(item)
