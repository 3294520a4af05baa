"""Who a caller is, and what it may do."""

from hashlib import sha256
from ipaddress import ip_address
from typing import NamedTuple

from starlette.requests import HTTPConnection

from hotplug.extensions.secrets import MASKER
from hotplug.types.errors import InvalidRequest, PermissionDenied
from hotplug_gateway.problems import Unauthenticated
from hotplug_gateway.settings import PREFIX, ROLES, GatewaySettings, Role

BEARER_PROTOCOL = "bearer."
"""A browser cannot set a WebSocket's headers, so it offers its token as a subprotocol with this prefix."""


class Caller(NamedTuple):
    role: Role | None
    has_token: bool = False


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Access:
    def __init__(self, settings: GatewaySettings) -> None:
        self._roles: dict[bytes, Role] = {}
        """By a token's digest, so that the time a look-up takes says nothing of the token."""
        for role in ROLES:
            for token in settings.tokens(role):
                MASKER.add(token)
                self._roles[_digest(token)] = role
        self.has_tokens = bool(self._roles)
        self.open = settings.open or not self.has_tokens
        """Whether callers without a token are served. If so, all callers must be local."""
        self._origins = settings.allowed_origins
        if self.open and "*" in self._origins:
            raise InvalidRequest(f"{PREFIX}ORIGINS=* would let any web page start runs. Name the origins.")

    def check_address(self, host: str) -> None:
        if self.open and not is_loopback(host):
            remedy = f"Unset {PREFIX}OPEN" if self.has_tokens else f"Set {PREFIX}INVOKE_TOKENS"
            raise InvalidRequest(
                f"A gateway that serves callers without a token listens on loopback only, not on {host!r}. "
                f"{remedy}, or use --host 127.0.0.1."
            )

    def check_local(self, connection: HTTPConnection) -> None:
        """A page from elsewhere shows in `Origin`; one that pointed its own name at loopback shows in `Host`."""
        host, origin = connection.headers.get("host", ""), connection.headers.get("origin")
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        if not is_loopback(name):
            raise PermissionDenied(
                f"This gateway needs no token, so it answers only as localhost, not as {host[:100]!r}. "
                f"To serve other names, set {PREFIX}INVOKE_TOKENS and leave {PREFIX}OPEN unset."
            )
        if origin is not None and origin != f"http://{host}" and origin not in self._origins:
            raise PermissionDenied(
                f"Pages from {origin[:100]!r} may not call this gateway. List it in {PREFIX}ORIGINS."
            )

    def caller(self, connection: HTTPConnection) -> Caller:
        """An open gateway passes over a token that it does not know, since OpenAI clients always send one."""
        if role := self._roles.get(_digest(_token(connection))):
            return Caller(max(role, "invoke", key=ROLES.index) if self.open else role, has_token=True)
        return Caller("invoke" if self.open else None)

    def require(self, connection: HTTPConnection, needed: Role) -> None:
        role, has_token = self.caller(connection)
        if role and ROLES.index(role) >= ROLES.index(needed):
            return
        remedy = f"Send `Authorization: Bearer <token>` with a token from {PREFIX}{needed.upper()}_TOKENS."
        if has_token or not self.has_tokens:
            raise PermissionDenied(f"This needs the {needed} role, and the caller has {role}. {remedy}")
        raise Unauthenticated(f"This needs the {needed} role, and the request has no known token. {remedy}")


def _token(connection: HTTPConnection) -> str:
    scheme, _, token = connection.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return token.strip()
    offered: list[str] = connection.scope.get("subprotocols", [])
    return next((each.removeprefix(BEARER_PROTOCOL) for each in offered if each.startswith(BEARER_PROTOCOL)), "")


def _digest(token: str) -> bytes:
    return sha256(token.encode()).digest()
