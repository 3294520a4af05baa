"""Who a caller is, and whether it has a role. What an end user may reach is in `ownership`."""

from hashlib import sha256
from ipaddress import ip_address

from starlette.requests import HTTPConnection

from hotplug.extensions.secrets import MASKER
from hotplug.types.errors import InvalidRequest, PermissionDenied
from hotplug.types.parsing import read
from hotplug_gateway.callers import NOBODY, Account, Caller
from hotplug_gateway.problems import Unauthenticated
from hotplug_gateway.settings import PREFIX, ROLES, GatewaySettings, Role
from hotplug_gateway.sign_in import SignIn, looks_like_jwt

BEARER_PROTOCOL = "bearer."
"""A browser cannot set a WebSocket's headers, so it offers its token as a subprotocol with this prefix."""


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Access:
    """Knows the gateway's tokens, and tells from a request who sent it."""

    def __init__(self, settings: GatewaySettings) -> None:
        self._roles: dict[bytes, Role] = {}
        """By a token's digest, so that the time a look-up takes says nothing of the token."""
        for role in ROLES:
            for token in settings.tokens(role):
                MASKER.add(token)
                self._roles[_digest(token)] = role
        self._sign_in = SignIn(settings) if settings.signs_in() else None
        self.has_tokens = bool(self._roles or self._sign_in)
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
        host = connection.headers.get("host", "")
        origin = connection.headers.get("origin")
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

    async def caller(self, connection: HTTPConnection) -> Caller:
        """An open gateway passes over a token that it does not know, since OpenAI clients always send one.

        It never passes over a bad JWT, or an end user whose token had expired would become the operator.
        """
        token = _token(connection)
        account = _stated_account(connection)
        if role := self._roles.get(_digest(token)):
            role = max(role, "invoke", key=ROLES.index) if self.open else role
            return Caller(role, has_token=True, account=account)
        if self._sign_in and looks_like_jwt(token):
            if account != NOBODY:
                raise PermissionDenied("An end user's token names their tenant, user and plan. Leave the headers out.")
            return await self._sign_in.caller(token)
        return Caller("invoke" if self.open else None, account=account)

    def require(self, caller: Caller, needed: Role) -> None:
        role = caller.role
        if role and ROLES.index(role) >= ROLES.index(needed):
            return
        remedy = f"Send `Authorization: Bearer <token>` with a token from {PREFIX}{needed.upper()}_TOKENS."
        if caller.has_token or not self.has_tokens:
            raise PermissionDenied(f"This needs the {needed} role, and the caller has {role}. {remedy}")
        raise Unauthenticated(f"This needs the {needed} role, and the request has no known token. {remedy}")


def _token(connection: HTTPConnection) -> str:
    scheme, _, token = connection.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return token.strip()
    offered: list[str] = connection.scope.get("subprotocols", [])
    return next((each.removeprefix(BEARER_PROTOCOL) for each in offered if each.startswith(BEARER_PROTOCOL)), "")


def _stated_account(connection: HTTPConnection) -> Account:
    """From the headers `Hotplug-Tenant`, `Hotplug-User` and `Hotplug-Plan`, which are UTF-8."""
    stated = {}
    for field in Account.model_fields:
        if (value := connection.headers.get(f"hotplug-{field}")) is not None:
            try:
                stated[field] = value.encode("latin-1").decode()
            except UnicodeDecodeError:
                raise InvalidRequest(f"The header Hotplug-{field.title()} is not UTF-8. Encode it so.") from None
    return read(Account, stated) if stated else NOBODY


def _digest(token: str) -> bytes:
    return sha256(token.encode()).digest()
