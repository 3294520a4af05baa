"""Every `HOTPLUG_GATEWAY_*` environment variable."""

import re
from pathlib import Path
from typing import Annotated, Literal, TypeAlias

from pydantic import Field, HttpUrl, PositiveFloat, PositiveInt
from pydantic_settings import SettingsConfigDict

from hotplug.types.errors import InvalidRequest
from hotplug.types.settings import Environment

Role: TypeAlias = Literal["read", "invoke", "admin"]
ROLES: tuple[Role, ...] = ("read", "invoke", "admin")
"""Each may do all that those before it may."""

PREFIX = "HOTPLUG_GATEWAY_"
_TOKEN = re.compile(r"[!-~]{16,}")
MIN_SECRET_BYTES = 32
CLAIM_NAMES = {"user": "sub", "tenant": "tenant", "plan": "plan", "scope": "scope"}
_Tokens = Annotated[str, Field(repr=False)]


class GatewaySettings(Environment):
    """The `HOTPLUG_GATEWAY_*` variables: where the gateway listens, whom it lets in, and its limits."""

    model_config = SettingsConfigDict(env_prefix=PREFIX)

    read_tokens: _Tokens = ""
    """Tokens that may read runs, events and the registry. Each has 16 or more characters, with commas between."""
    invoke_tokens: _Tokens = ""
    """Tokens that may also start, cancel and resume runs, and delete threads."""
    admin_tokens: _Tokens = ""
    """Tokens that may also change the registry."""
    read_tokens_file: Path | None = None
    """A file with more `read` tokens, one to a line. It is read at the start."""
    invoke_tokens_file: Path | None = None
    """A file that holds more `invoke` tokens."""
    admin_tokens_file: Path | None = None
    """A file that holds more `admin` tokens."""
    jwks_url: HttpUrl | None = None
    """Where your identity provider publishes the keys for end users' tokens: RSA, ECDSA or EdDSA."""
    jwt_secret_file: Path | None = None
    """In place of that: a file with a secret of 32 or more bytes, for tokens that your back end signs with HS256."""
    jwt_issuer: str = ""
    """What the `iss` of an end user's token must be."""
    jwt_audience: str = ""
    """What its `aud` must be."""
    jwt_claims: str = ""
    """Other names for the claims `user`, `tenant`, `plan` and `scope`, such as `tenant=org_id,plan=app.tier`."""
    open: bool = False
    """Lets callers on loopback read and invoke without a token, although there are tokens."""
    origins: str = ""
    """Origins of other web pages that may call the gateway, comma-separated, such as `http://localhost:3000`."""
    max_body_bytes: PositiveInt = 33 * 2**20
    """A larger request body is refused before it is read whole."""
    max_streams: PositiveInt = 10_000
    """How many streams and waiting invokes may be open, together."""
    max_requests_per_user: PositiveInt = 500
    """How many requests and streams one end user may have open at each gateway. More get a 429."""
    max_waiting: PositiveInt = 100
    """How many runs one user may have queued."""
    keepalive: PositiveFloat = 15
    """Seconds of quiet after which an SSE stream carries a comment."""
    live_text: bool = True
    """Whether OpenAI, AG-UI and `useChat` streams carry text as the model writes it, or only the finished answer."""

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

    def signs_in(self) -> bool:
        """Whether end users' tokens are taken. Half a configuration is refused: it could leave the gateway open."""
        if self.jwks_url and self.jwt_secret_file:
            raise InvalidRequest(f"{PREFIX}JWKS_URL and {PREFIX}JWT_SECRET_FILE are both set. Unset one.")
        needed = {
            f"{PREFIX}JWKS_URL or {PREFIX}JWT_SECRET_FILE": self.jwks_url or self.jwt_secret_file,
            f"{PREFIX}JWT_ISSUER": self.jwt_issuer,
            f"{PREFIX}JWT_AUDIENCE": self.jwt_audience,
        }
        missing = [variable for variable, value in needed.items() if not value]
        if missing and (self.jwt_claims or any(needed.values())):
            raise InvalidRequest(f"Sign-in for end users is only partly set up. Also set {', and '.join(missing)}.")
        return not missing

    def jwt_secret(self) -> str:
        assert self.jwt_secret_file
        variable = f"{PREFIX}JWT_SECRET_FILE"
        secret = _read(self.jwt_secret_file, variable).strip()
        if secret.startswith(("-----BEGIN", "ssh-", "{")):
            raise InvalidRequest(f"{variable} holds a key, and not a shared secret. For keys, use {PREFIX}JWKS_URL.")
        if len(secret.encode()) < MIN_SECRET_BYTES or "\ufffd" in secret:
            raise InvalidRequest(
                f"{variable}: the secret must be text of {MIN_SECRET_BYTES} or more bytes. "
                "Make one with `openssl rand -hex 32`."
            )
        return secret

    def claim_names(self) -> dict[str, str]:
        """The claim that holds each of the user, the tenant, the plan and the scopes."""
        names = dict(CLAIM_NAMES)
        for pair in filter(str.strip, self.jwt_claims.split(",")):
            field, _, claim = map(str.strip, pair.partition("="))
            if field not in names or not claim:
                raise InvalidRequest(
                    f"{PREFIX}JWT_CLAIMS: {pair.strip()!r} is not a pair such as tenant=org_id. "
                    f"Start each with one of {', '.join(CLAIM_NAMES)}."
                )
            names[field] = claim
        return names


def _items(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _read(file: Path, variable: str) -> str:
    try:
        return file.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise InvalidRequest(f"{variable}: cannot read {file}: {error.strerror}. Mount it there.") from None


def _read_tokens(file: Path, variable: str) -> list[str]:
    """An empty file is refused: taking it for "no tokens" would open the gateway."""
    tokens = _items(_read(file, variable))
    if not tokens:
        raise InvalidRequest(f"{variable}: {file} is empty. Put a token in it, or unset the variable.")
    return tokens
