"""Every subject and stream."""

import re
from dataclasses import dataclass
from urllib.parse import unquote

from hotplug.nats.driver import UNDECODABLE
from hotplug.types.errors import InvalidName, InvalidRequest
from hotplug.types.ids import ANY_KIND, check_name, kind_of, name_of

RUNTIMES = "runtimes"
"""The consumer that all runtimes share."""


def thread_token(thread_id: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", lambda match: "".join(f"%{byte:02X}" for byte in match[0].encode()), thread_id)


@dataclass(frozen=True)
class Names:
    """The subjects and stream names of one namespace."""

    namespace: str

    def subject(self, rest: str) -> str:
        return f"{self.namespace}.{rest}"

    def stream(self, name: str) -> str:
        """`name` is also the second token of the subjects that the stream stores."""
        return f"{self.namespace}_{name}"

    def invoke(self, component: str, thread_id: str | None = None) -> str:
        thread = f".{thread_token(thread_id)}" if thread_id else ""
        return f"{self.namespace}.invoke.{kind_of(component)}.{name_of(component)}{thread}"

    def read_invoke(self, subject: str, stated_thread: str | None) -> tuple[str, str | None]:
        """The component and the thread that an invoke's subject names. `stated_thread` is the one in its body."""
        kind, name, thread = [*subject.split(".", 4)[2:], "", ""][:3]
        if kind not in ("agent", "graph", ANY_KIND) or not name:
            raise InvalidRequest(f"{subject[:200]!r} names nothing. Use {self.namespace}.invoke.<agent|graph>.<name>.")
        try:
            component = f"{kind}:{check_name(name)}"
        except InvalidName as error:
            raise InvalidRequest(error.message) from None
        thread_id = stated_thread or unquote(thread) or None
        if not stated_thread and UNDECODABLE in (thread_id or "") and thread_token(UNDECODABLE) not in thread:
            raise InvalidRequest(
                "The thread id in the subject is not UTF-8. Encode it as UTF-8, then percent-encode it."
            )
        if thread_id and len(thread_id) > 256:
            raise InvalidRequest(f"The thread id has {len(thread_id)} characters. The most is 256.")
        if subject != (right := self.invoke(component, thread_id)):
            raise InvalidRequest(
                f"The subject must spell the thread's id, with bytes outside A-Z, a-z, 0-9, '_' and '-' "
                f"percent-encoded in upper case. Publish to {right}"
            )
        return component, thread_id

    def turns(self, thread_id: str) -> str:
        """Matches each invoke of a thread, whoever owns it."""
        return f"{self.namespace}.invoke.*.*.{thread_token(thread_id)}"

    def internal(self, name: str) -> str:
        return f"{self.namespace}.internal.{name}"

    def events(self, root_run_id: str, kind: str = ">") -> str:
        return f"{self.namespace}.events.{root_run_id}.{kind}"

    def record(self, run_id: str) -> str:
        """Where runtimes tell the other services that a run's record has changed."""
        return f"{self.namespace}.internal.record.{run_id}"

    def api(self, name: str) -> str:
        return f"{self.namespace}.api.{name}"

    def of_replica(self, replica: str, name: str) -> str:
        return f"{self.namespace}.internal.replica.{replica}.{name}"
