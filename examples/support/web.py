"""Serves the page, and stands in for your identity provider. Anyone who opens it can sign in as anyone below.

The page sends everything else straight to the gateway.
"""

import argparse
import time
from pathlib import Path

import jwt
from aiohttp import web

PAGE = Path(__file__).parent / "web"
PEOPLE = {
    "Customer 100 at Summit": {"tenant": "summit", "sub": "c-100"},
    "Customer 200 at Summit": {"tenant": "summit", "sub": "c-200"},
    "Staff at Summit": {"tenant": "summit", "sub": "staff-1", "scope": "hotplug:approve"},
    "Customer 100 at Tidewater": {"tenant": "tidewater", "sub": "c-100"},
    "Staff at Tidewater": {"tenant": "tidewater", "sub": "staff-1", "scope": "hotplug:approve"},
}
TOKEN_SECONDS = 3600


def create_app(gateway: str, secret: str) -> web.Application:
    async def page(request: web.Request) -> web.FileResponse:
        return web.FileResponse(PAGE / "index.html")

    async def settings(request: web.Request) -> web.Response:
        return web.json_response({"gateway": gateway, "people": list(PEOPLE)})

    async def sign_in(request: web.Request) -> web.Response:
        person = PEOPLE.get(await request.text())
        if person is None:
            raise web.HTTPNotFound(text="There is no such person.")
        claims = person | {"iss": "hotplug-dev", "aud": "hotplug-dev", "exp": int(time.time()) + TOKEN_SECONDS}
        return web.json_response({"token": jwt.encode(claims, secret, "HS256")})

    app = web.Application()
    app.add_routes([web.get("/", page), web.get("/settings", settings), web.post("/sign-in", sign_in)])
    app.add_routes([web.static("/", PAGE)])
    return app


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gateway", default="http://127.0.0.1:8700")
    parser.add_argument("--port", type=int, default=8800)
    options = parser.parse_args()
    secret_file = Path(".hotplug/jwt-secret")
    if not secret_file.exists():
        parser.error("Start `hotplug dev` in this folder first. It makes the secret that signs the tokens.")
    web.run_app(create_app(options.gateway, secret_file.read_text().strip()), host="127.0.0.1", port=options.port)
