"""References such as `${API_KEY}`: resolving them, and keeping what they resolve to out of sight."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from html import escape
from pathlib import Path
from urllib.parse import quote, quote_plus, unquote, unquote_plus

from hotplug.types.base import Json
from hotplug.types.errors import ChangeRefused
from hotplug.types.parsing import KeyPath

MASK = "[redacted]"
MIN_SECRET_LENGTH = 6
"""Anything shorter would mask ordinary words and numbers."""

_REFERENCE = re.compile(
    r"""
      (?P<escape> \$\$\{ )
    | \$\{ file: (?P<file> (?!-) [^}]+ ) \}
    | \$\{ (?P<variable> [A-Za-z_][A-Za-z0-9_]* ) (?: :- (?P<default> (?: (?!\$\{) [^}] )* ) )? \}
    | (?P<unknown> \$\{ )
    """,
    re.VERBOSE,
)
_REFERRED = "\0"
"""Stands for a reference, whose own colons and slashes would be taken for a URL's."""
_URL_PASSWORD = re.compile(r"://[^/@:\s]*:([^/\s]+)@")
_URL_TOKEN = re.compile(r"\b(?:nats|tls|wss?|https?)://([^/@:?#{\s]+)@")
"""Under other schemes, such as `postgres` and `ssh`, a name with no password is a user's."""
_URL_PARAMETER = re.compile(r"[?&]([\w.-]+)=([^&#{\s]+)")
_SECRET_KEY = re.compile(
    r"(api|access|secret|private|signing)key$|password$|passwd$|passphrase$|secret$|authorization$|credentials?$"
    r"|cookie$|^token$|(access|refresh|auth|bearer|session|api|id|bot|security|github|slack)token$"
)


@lru_cache(maxsize=4096)
def is_secret_key(key: str) -> bool:
    """True for `api_key`, `X-Api-Key` or `dbPassword`; false for `max_tokens`."""
    return bool(_SECRET_KEY.search(re.sub(r"[^a-z]", "", key.lower())))


def _secrets_in_url(text: str) -> list[str]:
    """Its password, its token, and parameters such as `api_key`. A template's `{argument}` is none of them."""
    if "://" not in text:
        return []
    parameters = [value for name, value in _URL_PARAMETER.findall(text) if is_secret_key(name)]
    return [*_URL_PASSWORD.findall(text), *_URL_TOKEN.findall(text), *parameters]


class SecretMasker:
    """The secret values that this process has seen, so that they can be masked wherever they turn up."""

    def __init__(self) -> None:
        self.values: list[str] = []
        """Longest first, so that a secret that contains another is masked whole."""
        self.opening = re.compile("(?!)")
        """Finds where a secret might begin, even at the very end of a text. Most text has no such place."""

    def add(self, secret: str | None) -> None:
        if secret and len(secret) >= MIN_SECRET_LENGTH:
            self.values = sorted({*self.values, *_spellings(secret)}, key=len, reverse=True)
            starts = {rf"{re.escape(each[0])}(?:{re.escape(each[1])}|\Z)" for each in self.values}
            self.opening = re.compile("|".join(sorted(starts)))

    def add_url(self, url: str) -> None:
        for secret in _secrets_in_url(url):
            self.add(secret)
            self.add(unquote(secret))

    def mask(self, text: str) -> str:
        for secret in self.values:
            if secret in text:
                text = text.replace(secret, MASK)
        return text


def _spellings(secret: str) -> Iterator[str]:
    """As it is, and in a URL, a page, JSON or a `repr`. Put into a URL unencoded, it also comes back decoded."""
    for text in (secret, unquote_plus(secret)):
        if len(text) >= MIN_SECRET_LENGTH:
            yield from (text, quote(text), quote(text, safe=""), quote_plus(text), quote_plus(text, "/"), escape(text))
            yield from (each[1:-1] for each in (json.dumps(text), json.dumps(text, ensure_ascii=False), repr(text)))


MASKER = SecretMasker()


def guard(fields: Mapping[str, Json]) -> None:
    """Keeps the secrets that were written out in Python out of sight, as those behind references are."""
    for name, value in fields.items():
        if isinstance(value, str) and "${" not in value:
            MASKER.add_url(value)
            if is_secret_key(name):
                MASKER.add(value.removeprefix("Bearer "))


def without_password(url: str) -> str:
    return re.sub(r"://[^/\s]*@", "://", url)


def resolve(value: Json, *, secret: bool) -> Json:
    """`value` with each reference replaced by what it names here. `$${…}` stands for a literal `${…}`."""
    if isinstance(value, dict):
        return {key: resolve(item, secret=secret) for key, item in value.items()}
    if isinstance(value, list):
        return [resolve(item, secret=secret) for item in value]
    if not isinstance(value, str) or "${" not in value:
        return value
    resolved = _REFERENCE.sub(lambda match: _look_up(match, secret), value)
    MASKER.add_url(resolved)
    return resolved


def _look_up(match: re.Match[str], secret: bool) -> str:
    if match["escape"] or match["unknown"]:  # A change refuses an unknown form, but stored revisions may hold one.
        return "${"
    if match["file"]:
        return read_file(match["file"], secret=secret)
    if value := os.environ.get(match["variable"]):
        if secret:
            MASKER.add(value)
        return value
    if match["default"] is not None:
        return match["default"]
    raise ChangeRefused(f"The environment variable {match['variable']} is not set. Set it where the service starts.")


def has_reference(text: str) -> bool:
    return any(match["file"] or match["variable"] for match in _REFERENCE.finditer(text))


def with_defaults(text: str) -> str:
    """`text` with each reference that has a default replaced by it."""
    return _REFERENCE.sub(lambda match: match["default"] or match[0], text)


def read_file(path: Path | str, *, secret: bool = True) -> str:
    try:
        value = Path(path).read_text(encoding="utf-8-sig").strip()
    except OSError as error:
        raise ChangeRefused(f"Cannot read the secret file {path}: {error.strerror}. Mount it there.") from None
    if secret:
        MASKER.add(value)
    return value


def scalars(value: Json, path: KeyPath) -> Iterator[tuple[KeyPath, Json]]:
    """Each value within `value` that is not a mapping or a list, with the path to it."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from scalars(item, (*path, key))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from scalars(item, (*path, index))
    else:
        yield path, value


def has_unknown_form(value: Json) -> bool:
    """True for text with a `${` that starts no reference, such as `${NAME:?error}`."""
    return isinstance(value, str) and any(match["unknown"] for match in _REFERENCE.finditer(value))


def is_literal_secret(path: KeyPath, value: Json) -> bool:
    """True for text or a number under a secret's key, and for a secret in a URL. A default counts as written out."""
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        return False
    key = next(part for part in reversed(path) if isinstance(part, str))
    text = _REFERENCE.sub(_as_written, str(value))
    secrets = [text] if is_secret_key(key) and text else _secrets_in_url(text)
    return any(_REFERRED not in secret for secret in secrets)


def _as_written(match: re.Match[str]) -> str:
    if match["escape"] or match["unknown"]:
        return match[0]
    return match["default"] or _REFERRED
