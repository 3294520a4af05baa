"""Thinking that a model writes into its text, as local reasoning models do."""

import re

_OPENING = re.compile(r"\s*<think(ing)?>")
_CLOSING = re.compile(r"</think(ing)?>")


def without_thinking(text: str) -> str:
    """What follows the thinking. The opening tag may be missing, since some servers put it in the prompt."""
    if closing := _CLOSING.search(text):
        return text[closing.end() :]
    return "" if _OPENING.match(text) else text
