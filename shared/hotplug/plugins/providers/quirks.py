"""The ways in which servers that speak the same API differ."""

import re
from enum import Enum
from typing import TypeAlias


class Quirk(Enum):
    """Something that only some servers need. Its value matches what such a server says when it is left undone."""

    NEEDS_THOUGHT_SIGNATURES = r"thought.?signature"
    NEEDS_REASONING_CONTENT = r"reasoning_content"
    NEEDS_MAX_COMPLETION_TOKENS = r"max_completion_tokens"
    TAKES_FILES_AS_IMAGES = r"invalid content part type: file"
    NO_REASONING_SUMMARIES = r"reasoning.summar|parameter\W+reasoning"
    NO_ENCRYPTED_REASONING = r"encrypted.content.{0,20}not supported"
    CANNOT_DECRYPT_REASONING = r"encrypted content.{0,200}could not be (verified|decrypted)"
    """As after a change to another organisation's key. It holds for one request, and is not remembered."""
    SHORT_ANSWERS_ONLY = r"max_tokens: \d+ >|max_tokens.{0,40}(too large|valid range|less than)"


Quirks: TypeAlias = frozenset[Quirk]


def quirks_named_in(error_message: str) -> Quirks:
    return frozenset(quirk for quirk in Quirk if re.search(quirk.value, error_message, re.IGNORECASE))
