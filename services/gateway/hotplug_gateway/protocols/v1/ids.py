"""The ids that callers get. Each says where its run is, so that any gateway can go on from it."""

import re
from hashlib import blake2b
from typing import NamedTuple

from hotplug.types.base import Json, encode
from hotplug.types.errors import NotFound
from hotplug.types.messages import Message
from hotplug_gateway.protocols.v1.prompts import Prompt

_RUN_ID = "[rk][0-9a-f]{24,32}"


class CallId(NamedTuple):
    """The id of a function call. As text it has at most 64 characters, which is the Responses API's limit."""

    run_id: str
    interrupt_id: str
    terms: str
    """The `terms_digest` of the request that it answered."""
    conversation: str
    """And the `conversation_digest`."""

    def __str__(self) -> str:
        return f"{self.run_id}_{self.interrupt_id}_{self.terms}{self.conversation}"

    @classmethod
    def parse(cls, text: str | None) -> "CallId | None":
        """None for an id that came from elsewhere."""
        match = re.fullmatch(f"({_RUN_ID})_(i[0-9a-f]{{16}})_([0-9a-f]{{6}})([0-9a-f]{{6}})", text or "")
        return cls(*match.groups()) if match else None


class ReplyId(NamedTuple):
    """Names the part of a run that answers one request: from an attempt's start to the next pause, or the end."""

    run_id: str
    attempt: int

    def with_prefix(self, prefix: str) -> str:
        return f"{prefix}_{self.run_id}_{self.attempt}"

    @property
    def after(self) -> str | None:
        """The event id after which its events come."""
        return f"{self.run_id}.{self.attempt}.0" if self.attempt > 1 else None

    @classmethod
    def parse(cls, prefix: str, text: str) -> "ReplyId":
        if match := re.fullmatch(f"{prefix}_({_RUN_ID})_([0-9]{{1,6}})", text):
            return cls(match[1], int(match[2]))
        raise NotFound(f"{text[:80]!r} is not an id that this gateway gave. Send the conversation itself in `input`.")


def terms_digest(prompt: Prompt) -> str:
    """Stands for all that is fixed once a run has started, besides its messages."""
    return _digest([prompt.agent, prompt.is_stored, prompt.config.replace(tool_choice="auto")])


def conversation_digest(previous_response_id: str | None, messages: list[Message]) -> str:
    return _digest([previous_response_id, messages])


def _digest(value: Json) -> str:
    return blake2b(encode(value), digest_size=3).hexdigest()
