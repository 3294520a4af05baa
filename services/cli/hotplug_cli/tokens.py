"""`hotplug token`: an end user's token, for trying a product without an identity provider."""

import os
from pathlib import Path
from secrets import token_urlsafe

from hotplug.client import dev_lock
from hotplug.types.durations import seconds_in
from hotplug.types.errors import InvalidRequest
from hotplug.types.parsing import read
from hotplug_cli.output import Output

DEV_SECRET = "jwt-secret"
"""A file in the data folder of `hotplug dev`."""
DEV_NAME = "hotplug-dev"
"""The issuer and the audience of its tokens."""
_SECRET_FILE = "HOTPLUG_GATEWAY_JWT_SECRET_FILE"


def secret_in(file: Path) -> str:
    """Makes the secret if the file is not there yet."""
    if not file.exists():
        file.touch(0o600)
        file.write_text(token_urlsafe(32))
    return file.read_text().strip()


def dev_sign_in(data: Path) -> dict[str, str]:
    """The variables that let end users sign in to `hotplug dev`. There are none if the environment has its own."""
    if _has_own_sign_in():
        return {}
    secret_in(data / DEV_SECRET)
    return {
        _SECRET_FILE: str(data / DEV_SECRET),
        "HOTPLUG_GATEWAY_JWT_ISSUER": DEV_NAME,
        "HOTPLUG_GATEWAY_JWT_AUDIENCE": DEV_NAME,
    }


def _has_own_sign_in() -> bool:
    return bool(os.environ.get(_SECRET_FILE) or os.environ.get("HOTPLUG_GATEWAY_JWKS_URL"))


async def token(output: Output, scopes: list[str], expires: str, **account: str | None) -> None:
    from hotplug_gateway import callers, settings, sign_in  # `hotplug dev` starts sooner without these.

    if _has_own_sign_in():
        gateway = settings.GatewaySettings.load()
    else:
        gateway = settings.GatewaySettings.load(
            jwt_secret_file=_nearest_dev_secret(), jwt_issuer=DEV_NAME, jwt_audience=DEV_NAME
        )
    if gateway.signs_in() and gateway.jwks_url:
        raise InvalidRequest("With HOTPLUG_GATEWAY_JWKS_URL, only your identity provider can make tokens. Ask it.")
    try:
        seconds = seconds_in(expires)
    except ValueError as error:
        raise InvalidRequest(f"--expires: {error}") from None
    made = sign_in.issue(gateway, read(callers.Account, account), scopes, seconds)
    if output.as_json:
        output.result({"token": made}, lambda: made)
    else:
        output.write(f"{made}\n")  # On one line, however narrow the terminal is.


def _nearest_dev_secret() -> Path:
    for folder in (Path.cwd(), *Path.cwd().parents):
        file = folder / dev_lock.FOLDER / DEV_SECRET
        if file.is_file():
            return file
    raise InvalidRequest(f"There is no secret to sign with. Start `hotplug dev` in this folder, or set {_SECRET_FILE}.")
