"""`type: nats`: a request to a service, which may be written in any language."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

from nats import errors
from nats.aio.msg import Msg

from hotplug.extensions.context import Context
from hotplug.extensions.factories import BuildContext
from hotplug.nats.connection import NatsConnection, connection_for
from hotplug.plugins.tools.remote import MAY_HAVE_RUN, RemoteSpec, excerpt
from hotplug.types.base import Json, as_text, encode, json_or_text
from hotplug.types.errors import InvalidManifest, LimitExceeded, Problem, ToolError, describe, refusal
from hotplug.types.messages import ToolDescriptor
from hotplug.types.specs import PUBLIC

SERVICE_ERROR = "Nats-Service-Error"
"""The header with which NATS's service libraries report a failure."""
FOREVER = 7 * 24 * 3600
"""The engine ends a call at the tool's timeout."""

_SUBJECT = re.compile(r"[^\s\0.*>{}]+(\.[^\s\0.*>{}]+)*")


class NatsSpec(RemoteSpec):
    """The request's body is the arguments as JSON, and the reply is the output."""

    subject: Annotated[str, PUBLIC]
    """Fixed: no call can change it."""

    def problems(self) -> Iterator[Problem]:
        yield from super().problems()
        if "${" not in self.subject:
            yield from self._subject_problems()

    def _subject_problems(self, namespace: str | None = None) -> Iterator[Problem]:
        first = self.subject.partition(".")[0]
        if len(self.subject) > 256 or not _SUBJECT.fullmatch(self.subject):
            message = "It must be up to 256 characters, in words joined by dots: no space, wildcard or placeholder."
            yield InvalidManifest.problem(message, path=("subject",))
        elif first.startswith(("$", "_INBOX")) or first == namespace:
            owner = "the fleet" if first == namespace else "NATS"
            message = f"Subjects under {first} belong to {owner}. Use one of your own, such as tools.weather."
            yield InvalidManifest.problem(message, path=("subject",))

    async def build(self, build_context: BuildContext) -> object:
        if problems := list(self._subject_problems(build_context.host.settings.namespace)):
            raise refusal(problems)
        return NatsTool(self, self.descriptor(build_context.name), await connection_for(build_context))


@dataclass(frozen=True, eq=False, repr=False)
class NatsTool:
    """Sends a call's arguments to its entry's subject, and waits for the reply."""

    spec: NatsSpec
    descriptor: ToolDescriptor
    nats: NatsConnection

    async def call(self, arguments: dict[str, Json], ctx: Context) -> Json:
        headers = self.spec.headers_for(self.spec.values(arguments, ctx), ctx, **{"Hotplug-Run-Id": ctx.run.run_id})
        body = encode(arguments)
        if (size := len(body) + len(encode(headers))) > self.nats.room:
            raise LimitExceeded(f"The request has {size:,} bytes, and NATS's max_payload allows {self.nats.room:,}.")
        return _output(await self._request(body, headers))

    async def _request(self, body: bytes, headers: dict[str, str]) -> Msg:
        if not self.nats.driver.is_connected:
            raise ToolError("The connection to NATS is down. Nothing was sent.")
        try:
            return await self.nats.driver.request(self.spec.subject, body, FOREVER, headers=headers)
        except errors.NoRespondersError:
            raise ToolError(f"No service answers on {self.spec.subject}, so nothing ran.") from None
        except errors.Error as error:
            raise ToolError(f"The request failed ({describe(error)}). {MAY_HAVE_RUN}") from None


def _output(reply: Msg) -> Json:
    text = reply.data.decode("utf-8-sig", errors="replace")
    if reply.headers and SERVICE_ERROR in reply.headers:
        raise ToolError(excerpt(f"{reply.headers[SERVICE_ERROR]} {text}") or "The service failed.")
    output = json_or_text(text)
    if isinstance(output, dict) and output.keys() == {"error"} and output["error"]:
        raise ToolError(excerpt(as_text(output["error"])))
    return output
