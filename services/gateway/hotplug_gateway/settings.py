"""Every `HOTPLUG_GATEWAY_*` environment variable."""

import re
from pathlib import Path
from typing import Annotated, Literal, TypeAlias

from pydantic import Field, PositiveFloat, PositiveInt
from pydantic_settings import SettingsConfigDict

from hotplug.types.errors import InvalidRequest
from hotplug.types.settings import Environment

Role: TypeAlias = Literal["read", "invoke", "admin"]
ROLES: tuple[Role, ...] = ("read", "invoke", "admin")
"""Each may do all that those before it may."""

PREFIX = "HOTPLUG_GATEWAY_"
_TOKEN = re.compile(r"[!-~]{16,}")
_Tokens = Annotated[str, Field(repr=False)]


class GatewaySettings(Environment):
    model_config = SettingsConfigDict(env_prefix=PREFIX)

    read_tokens: _Tokens = ""
    """Bearer tokens, separated by commas or white space, that may read runs, events and the registry."""
    invoke_tokens: _Tokens = ""
    """These may also start, cancel and resume runs, and delete threads."""
    admin_tokens: _Tokens = ""
    """These may also change the registry."""
    read_tokens_file: Path | None = None
    """A file that holds more `read` tokens."""
    invoke_tokens_file: Path | None = None
    """A file that holds more `invoke` tokens."""
    admin_tokens_file: Path | None = None
    """A file that holds more `admin` tokens."""
    open: bool = False
    """Lets callers on loopback read and invoke without a token, although there are tokens."""
    origins: str = ""
    """Origins of other web pages that may call the gateway, comma-separated, such as `http://localhost:3000`."""
    max_body_bytes: PositiveInt = 33 * 2**20
    max_streams: PositiveInt = 10_000
    """Open streams and waiting invokes, together."""
    keepalive: PositiveFloat = 15
    """Seconds of quiet after which an SSE stream carries a comment."""
    live_text: bool = True
    """Whether OpenAI and AG-UI streams carry text as the model writes it, or only the finished answer."""

    @property
    def allowed_origins(self) -> list[str]:
        return [origin.rstrip("/") for origin in _items(self.origins)]

    def tokens(self, role: Role) -> list[str]:
        variable = f"{PREFIX}{role.upper()}_TOKENS"
        tokens = _items(getattr(self, f"{role}_tokens"))
        if file := getattr(self, f"{role}_tokens_file"):
            tokens += _read_tokens(file, f"{variable}_FILE")
        if not all(map(_TOKEN.fullmatch, tokens)):
            raise InvalidRequest(
                f"{variable}: a token needs 16 or more ASCII characters. Make one with `openssl rand -hex 24`."
            )
        return tokens


def _items(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _read_tokens(file: Path, variable: str) -> list[str]:
    """An empty file is refused: taking it for "no tokens" would open the gateway."""
    try:
        tokens = _items(file.read_text(encoding="utf-8-sig", errors="replace"))
    except OSError as error:
        raise InvalidRequest(f"{variable}: cannot read {file}: {error.strerror}. Mount it there.") from None
    if not tokens:
        raise InvalidRequest(f"{variable}: {file} is empty. Put a token in it, or unset the variable.")
    return tokens
