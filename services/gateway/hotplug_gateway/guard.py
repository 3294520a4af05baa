"""What holds for every request, whatever its route."""

from contextlib import ExitStack

from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from hotplug.events.observers import continuing
from hotplug.types.errors import HotplugError, LimitExceeded
from hotplug_gateway.access import Access
from hotplug_gateway.problems import problem
from hotplug_gateway.routes import console
from hotplug_gateway.settings import PREFIX

POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self' data:; "
    "font-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_HEADERS = [
    (b"content-security-policy", POLICY.encode()),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"same-origin"),
]
_ASK_AGAIN = (b"cache-control", b"private, no-cache, no-transform")
_KEEP = (b"cache-control", b"public, max-age=31536000, immutable")
_UNTIL_ANSWERED = "hotplug.until_answered"


def until_answered(connection: HTTPConnection) -> ExitStack:
    """Is closed once the whole answer is sent. A FastAPI dependency that yields does the same, at far more cost."""
    stack: ExitStack = connection.scope[_UNTIL_ANSWERED]
    return stack


class Guard:
    """Turns foreign pages and large bodies away, and tells browsers to take no answer for more than it says it is."""

    def __init__(self, app: ASGIApp, access: Access, max_body_bytes: int) -> None:
        self._app = app
        self._access = access
        self._limit = max_body_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        received = 0

        async def receive_counted() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            self._check_size(received)
            return message

        async def send_marked(message: Message) -> None:
            if message["type"] == "http.response.start":
                is_console_file = scope["path"].startswith(console.PREFIX) and message["status"] == 200
                message["headers"] = [*message.get("headers", ()), *_HEADERS, _KEEP if is_console_file else _ASK_AGAIN]
            await send(message)

        connection = HTTPConnection(scope)
        try:
            if self._access.open:
                self._access.check_local(connection)
            self._check_size(int(connection.headers.get("content-length", 0)))
        except HotplugError as error:
            await problem(error, path=scope["path"])(scope, receive, send_marked)
        else:
            with continuing(connection.headers.get("traceparent")), ExitStack() as scope[_UNTIL_ANSWERED]:
                await self._app(scope, receive_counted, send_marked)

    def _check_size(self, size: int) -> None:
        if size > self._limit:
            raise LimitExceeded(
                f"The body is over {self._limit:,} bytes ({PREFIX}MAX_BODY_BYTES). "
                "Keep large data elsewhere and pass its address."
            )
