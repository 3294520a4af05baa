"""Keeps secrets out of events. What the model and the caller get is never changed."""

from collections.abc import Sequence

from hotplug.data.base import Json, decode, encode
from hotplug.extensions.secrets import MASK, VAULT, is_secret_key


def masked(value: Json) -> Json:
    """`value` with secrets masked, by key and by value, at any depth. It is the same object if it held none."""
    if isinstance(value, str):
        return VAULT.mask(value)
    if isinstance(value, dict):
        clean = {
            VAULT.mask(key): MASK if is_secret_key(key) and item is not None else masked(item)
            for key, item in value.items()
        }
        return value if clean == value else clean
    if isinstance(value, list | tuple):
        items = [masked(item) for item in value]
        return value if items == list(value) else items
    return value


def concealed(part: str, value: Json, sensitive: Sequence[str]) -> Json:
    """A tool's `arguments` or `output`, without what its descriptor marks as sensitive."""
    if part in sensitive:
        return MASK
    if sensitive and isinstance(value, dict):
        return {key: MASK if f"{part}.{key}" in sensitive else item for key, item in value.items()}
    return value


class Holdback:
    """Masks streamed text. An end that could be the start of a secret waits for the next piece."""

    def __init__(self) -> None:
        self.held = ""

    def feed(self, text: str) -> str:
        if not VAULT.values:
            return text
        text = VAULT.mask(self.held + text)
        cut = min(_start_of_part(text, secret) for secret in VAULT.values)
        self.held = text[cut:]
        return text[:cut]


def _start_of_part(text: str, secret: str) -> int:
    start = text.find(secret[0], max(0, len(text) - len(secret) + 1))
    while start >= 0 and not secret.startswith(text[start:]):
        start = text.find(secret[0], start + 1)
    return start if start >= 0 else len(text)


def masked_values(value: Json) -> Json:
    """Masks by value alone: for a schema, in which `password` names a property and holds no secret."""
    return decode(VAULT.mask(encode(value).decode())) if VAULT.values else value
