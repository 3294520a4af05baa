"""Which tokens sign an end user in, and which settings a gateway refuses."""

import asyncio
from time import time
from types import SimpleNamespace

import jwt
import pytest
import uvloop
from aiohttp import web
from aiohttp.test_utils import TestServer
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from starlette.requests import HTTPConnection

from hotplug.types.errors import InvalidRequest, Unavailable
from hotplug_gateway import sign_in
from hotplug_gateway.access import Access
from hotplug_gateway.callers import Account
from hotplug_gateway.problems import Unauthenticated
from hotplug_gateway.settings import GatewaySettings

SECRET = "a-secret-for-tests-that-is-long-enough"
NAMES = {"jwt_issuer": "shop", "jwt_audience": "agents"}


def token(key=SECRET, algorithm="HS256", kid=None, **claims):
    claims = {"sub": "ada", "iss": "shop", "aud": "agents", "exp": time() + 60} | claims
    claims = {name: value for name, value in claims.items() if value is not None}
    return jwt.encode(claims, key, algorithm, headers=kid and {"kid": kid})


def caller(access, token):
    return access.caller(HTTPConnection({"type": "http", "headers": [(b"authorization", f"Bearer {token}".encode())]}))


@pytest.fixture
def with_secret(tmp_path):
    (tmp_path / "secret").write_bytes(f"\ufeff{SECRET}\r\n".encode())
    return NAMES | {"jwt_secret_file": tmp_path / "secret"}


@pytest.mark.parametrize("is_open", [False, True])
@pytest.mark.parametrize(
    "fault",
    [
        {"key": SECRET[::-1]},
        {"key": None, "algorithm": "none"},
        {"iss": "sho"},
        {"iss": None},
        {"aud": "another"},
        {"aud": None},
        {"exp": 1},
        {"exp": time() - 1},
        {"exp": None},
        {"nbf": 2**40},
        {"sub": None},
        {"tenant": ["a", "b"]},
        {"tenant": ""},
        {"tenant": "x" * 257},
    ],
    ids=lambda fault: "-".join(fault),
)
async def test_a_faulty_token_is_refused_even_by_an_open_gateway(with_secret, fault, is_open):
    with pytest.raises(Unauthenticated):
        await caller(Access(GatewaySettings(**with_secret, open=is_open)), token(**fault))


async def test_with_sign_in_alone_a_caller_without_a_token_has_no_role(with_secret):
    assert (await caller(Access(GatewaySettings(**with_secret)), "")).role is None


async def test_claims_may_have_other_names(with_secret):
    settings = GatewaySettings(
        **with_secret, jwt_claims="tenant=https://shop.test/org, plan=app.tier,scope=permissions"
    )
    claims = {"https://shop.test/org": 7, "app": {"tier": "pro"}, "permissions": ["hotplug:approve"], "tenant": "other"}
    account = Account(tenant="7", user="ada", plan="pro")

    for made in (token(**claims), sign_in.issue(settings, account, ["hotplug:approve"], 60)):
        found = await caller(Access(settings), made)
        assert (found.account, found.session.may_approve, found.role) == (account, True, None)


@pytest.mark.parametrize(
    ("change", "says"),
    [
        ({"jwt_issuer": ""}, "Also set HOTPLUG_GATEWAY_JWT_ISSUER"),
        ({"jwt_audience": ""}, "Also set HOTPLUG_GATEWAY_JWT_AUDIENCE"),
        ({"jwt_secret_file": None}, "Also set HOTPLUG_GATEWAY_JWKS_URL or"),
        ({"jwks_url": "https://shop.test/keys"}, "both set"),
        ({"jwt_secret_file": "absent"}, "cannot read"),
        ({"jwt_secret_file": "short"}, "32 or more bytes"),
        ({"jwt_claims": "team=org"}, "such as tenant=org_id"),
    ],
)
def test_half_a_configuration_is_refused(with_secret, tmp_path, monkeypatch, change, says):
    (tmp_path / "short").write_text("short")
    monkeypatch.chdir(tmp_path)

    with pytest.raises(InvalidRequest, match=says):
        Access(GatewaySettings(**with_secret | change))


@pytest.fixture
async def issuer(monkeypatch):
    monkeypatch.setattr(sign_in, "FETCH_INTERVAL", 0)
    issuer = SimpleNamespace(keys=[], fetches=0)

    async def publish(request):
        issuer.fetches += 1
        return web.json_response({"keys": issuer.keys}, status=200 if issuer.keys else 500)

    app = web.Application()
    app.router.add_get("/keys", publish)
    async with TestServer(app) as server:
        issuer.access = Access(GatewaySettings(**NAMES, jwks_url=str(server.make_url("/keys"))))
        yield issuer


def published(key, algorithm, kid):
    return jwt.get_algorithm_by_name(algorithm).to_jwk(key, as_dict=True) | {"kid": kid}


async def test_published_keys_are_cached_rotated_and_kept_through_an_outage(issuer):
    old, new = rsa.generate_private_key(65537, 2048), ec.generate_private_key(ec.SECP256R1())
    by_old, by_new = token(old, "RS256", "old"), token(new, "ES256", "new")
    with pytest.raises(Unavailable):
        await caller(issuer.access, by_old)

    issuer.keys = [published(old.public_key(), "RS256", "old")]
    await asyncio.gather(*(caller(issuer.access, by_old) for _ in range(20)))
    await caller(issuer.access, by_old)
    assert issuer.fetches == 2

    issuer.keys = [published(new.public_key(), "ES256", "new")]
    assert (await caller(issuer.access, by_new)).account.user == "ada"
    with pytest.raises(Unauthenticated):
        await caller(issuer.access, by_old)

    issuer.keys = []
    with pytest.raises(Unavailable):
        await caller(issuer.access, by_old)
    assert (await caller(issuer.access, by_new)).account.user == "ada"


async def test_a_secret_among_the_published_keys_signs_nobody_in(issuer):
    issuer.keys = [published(SECRET.encode(), "HS256", "shared")]

    with pytest.raises(Unauthenticated):
        await caller(issuer.access, token(kid="shared"))


def test_a_block_is_never_cancelled_before_its_token_has_expired():
    async def seconds_late(lifetime):
        caller = SimpleNamespace(session=SimpleNamespace(expires=time() + lifetime))
        with pytest.raises(Unauthenticated):
            async with sign_in.while_signed_in(caller):
                await asyncio.Future()
        return time() - caller.session.expires

    async def earliest():
        return min([await seconds_late(0.002 + step / 10_000) for step in range(20)])

    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        assert runner.run(earliest()) >= 0
