"""End users' tokens: JWTs, signed with a shared secret or with a key that their issuer publishes."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from math import inf
from time import monotonic, time

import aiohttp
import jwt

from hotplug.extensions.secrets import MASKER
from hotplug.types.base import Json, decode
from hotplug.types.errors import InvalidRequest, Unavailable
from hotplug.types.parsing import read
from hotplug_gateway.callers import APPROVE_SCOPE, Account, Caller, Session
from hotplug_gateway.problems import Unauthenticated
from hotplug_gateway.settings import PREFIX, GatewaySettings

log = logging.getLogger(__name__)

SECRET_ALGORITHM = "HS256"
KEY_ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA")
CLOCK_SKEW = 60
"""Seconds by which the issuer's clock may be ahead. A token's expiry gets no such allowance."""
KEYS_FRESH = 300
"""Seconds after which the keys are fetched again, so that a withdrawn one stops working."""
KEYS_USABLE = 3600
"""Seconds for which the last keys serve while their address does not answer."""
FETCH_INTERVAL = 1
"""The fewest seconds between two fetches, however many tokens name unknown keys."""
FETCH_TIMEOUT = 5
TIMER_MARGIN = 0.01
"""uvloop's timers can fire a millisecond early. A block that was cancelled then would take that for a hang-up."""


def expired() -> Unauthenticated:
    return Unauthenticated("The token has expired. Sign in again, and send the new one.")


@asynccontextmanager
async def while_signed_in(caller: Caller) -> AsyncIterator[None]:
    """Cancels the block when an end user's token expires, and then raises `Unauthenticated`."""
    seconds = caller.session.expires - time() + TIMER_MARGIN if caller.session else None
    try:
        async with asyncio.timeout(seconds) as deadline:
            yield
    except TimeoutError:
        if deadline.expired():
            raise expired() from None
        raise


def looks_like_jwt(token: str) -> bool:
    return token.startswith("ey") and token.count(".") == 2


class PublishedKeys:
    """The signing keys at a JWKS address. They are fetched again as they age, and when a token names a new one."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._keys: list[jwt.PyJWK] = []
        self._fetched = -inf
        self._tried = -inf
        self._fetching: asyncio.Task[None] | None = None

    async def get(self, key_id: str | None) -> jwt.PyJWK:
        if self._find(key_id) is None:
            await asyncio.shield(self._refresh())
        elif monotonic() - self._fetched > KEYS_FRESH:
            self._refresh()
        if key := self._find(key_id):
            return key
        if self._fetched < self._tried:
            raise Unavailable("The gateway cannot fetch the keys that tokens are signed with. Its log has the cause.")
        raise jwt.InvalidTokenError("Its issuer publishes no such key")

    def _find(self, key_id: str | None) -> jwt.PyJWK | None:
        """A token need not name its key if there is only one."""
        if monotonic() - self._fetched > KEYS_USABLE:
            return None
        if key_id is None and len(self._keys) == 1:
            return self._keys[0]
        return next((key for key in self._keys if key.key_id == key_id), None)

    def _refresh(self) -> asyncio.Task[None]:
        """One fetch serves all who wait for it."""
        if self._fetching is None or self._fetching.done():
            self._fetching = asyncio.create_task(self._fetch())
        return self._fetching

    async def _fetch(self) -> None:
        await asyncio.sleep(max(0, self._tried + FETCH_INTERVAL - monotonic()))
        self._tried = monotonic()
        timeout = aiohttp.ClientTimeout(total=FETCH_TIMEOUT)
        try:
            async with (
                aiohttp.ClientSession(timeout=timeout, raise_for_status=True, trust_env=True) as http,
                http.get(self._url) as response,
            ):
                published = jwt.PyJWKSet(decode(await response.read())["keys"])
        except (aiohttp.ClientError, TimeoutError, jwt.PyJWTError, ValueError, LookupError, TypeError) as error:
            log.warning("%sJWKS_URL gave no JSON Web Key Set: %s: %s", PREFIX, type(error).__name__, error)
            return
        self._keys = [key for key in published.keys if key.public_key_use in (None, "sig")]
        self._fetched = monotonic()


class SignIn:
    """Turns an end user's token into a `Caller`."""

    def __init__(self, settings: GatewaySettings) -> None:
        self._settings = settings
        self._claim_names = settings.claim_names()
        self._keys = PublishedKeys(str(settings.jwks_url)) if settings.jwks_url else None
        self._secret = "" if self._keys else settings.jwt_secret()
        if self._secret:
            MASKER.add(self._secret)

    async def caller(self, token: str) -> Caller:
        try:
            claims = await self._verified(token)
            named = {field: _claim(claims, name) for field, name in self._claim_names.items()}
            scopes = named.pop("scope") or claims.get("scp")
            account = read(Account, {field: _as_name(value) for field, value in named.items()})
        except jwt.ExpiredSignatureError:
            raise expired() from None
        except (jwt.PyJWTError, InvalidRequest) as error:
            cause = str(error)[:200].rstrip(".")
            raise Unauthenticated(f"The token is not valid here: {cause}. Sign in again.") from None
        if account.user is None:
            raise Unauthenticated(f"The token names no user. It needs the claim {self._claim_names['user']!r}.")
        session = Session(expires=float(claims["exp"]), may_approve=APPROVE_SCOPE in _as_list(scopes), claims=claims)
        if session.expires <= time():
            raise expired()
        return Caller(has_token=True, account=account, session=session)

    async def _verified(self, token: str) -> dict[str, Json]:
        """The settings decide which algorithms count, whatever the token says of itself."""
        return jwt.decode(
            token,
            await self._keys.get(jwt.get_unverified_header(token).get("kid")) if self._keys else self._secret,
            algorithms=KEY_ALGORITHMS if self._keys else [SECRET_ALGORITHM],
            issuer=self._settings.jwt_issuer,
            audience=self._settings.jwt_audience,
            leeway=CLOCK_SKEW,
            options={"require": ["exp"], "verify_sub": False},
        )


def issue(settings: GatewaySettings, account: Account, scopes: list[str], seconds: float) -> str:
    """A token that a gateway with these settings, and so with their secret, accepts."""
    names = settings.claim_names()
    values = account.model_dump() | {"scope": " ".join(scopes)}
    claims = {names[field]: value for field, value in values.items() if value}
    claims |= {"iss": settings.jwt_issuer, "aud": settings.jwt_audience, "exp": round(time() + seconds)}
    return jwt.encode(claims, settings.jwt_secret(), SECRET_ALGORITHM)


def _claim(claims: dict[str, Json], name: str) -> Json:
    """The claim of that very name, or else the one at a path such as `app_metadata.tenant`."""
    if name in claims:
        return claims[name]
    value: Json = claims
    for key in name.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _as_name(value: Json) -> Json:
    """Some issuers number their users and tenants."""
    return str(value) if type(value) is int else value


def _as_list(scopes: Json) -> list[Json]:
    if isinstance(scopes, str):
        return list(scopes.split())
    return scopes if isinstance(scopes, list) else []
