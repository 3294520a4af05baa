"""What a run answers one request with: text, or calls of the caller's functions."""

from collections.abc import Callable
from contextlib import aclosing
from dataclasses import dataclass, field

from hotplug.client.client import Client
from hotplug.events.run import Run
from hotplug.types.base import Json, as_text, encode
from hotplug.types.events import Event
from hotplug.types.messages import OUT_OF_TOKENS, ToolCall, Usage
from hotplug.types.runs import RunInfo
from hotplug_gateway.protocols.answers import is_own, output_of
from hotplug_gateway.protocols.transcript import Transcript
from hotplug_gateway.protocols.v1.ids import CallId, ReplyId, conversation_digest, terms_digest
from hotplug_gateway.protocols.v1.past import past_reply
from hotplug_gateway.protocols.v1.prompts import Prompt
from hotplug_gateway.streams import EventBuffer


@dataclass(frozen=True)
class Reply:
    """The end of one request's part of a run."""

    usage: Usage
    text: str = ""
    calls: list[ToolCall] = field(default_factory=list)
    is_cut_short: bool = False
    """Whether the model ran into the request's token limit."""


@dataclass(frozen=True)
class PendingReply:
    """A run that is working on a request."""

    client: Client
    run: Run
    id: ReplyId
    prompt: Prompt
    usage_before: Usage
    """What the run had used for earlier requests."""
    is_live: bool
    """Whether the model's text may be passed on as it comes."""
    has_parallel_calls: bool
    """If not, calls that the model makes together are given out one to a request."""

    async def wait(self) -> Reply:
        """Raises the run's error if it fails, or pauses for a person."""
        info = await self.run.wait()
        usage = self._used(info.usage)
        if info.interrupts and all(each.is_tool_call for each in info.interrupts):
            return Reply(usage, calls=self._calls(info))
        if self.prompt.config.sampling.max_tokens and info.error and info.error.message == OUT_OF_TOKENS:
            text = (await past_reply(self.client, info, self.id)).text if self.is_live else ""
            return Reply(usage, text, is_cut_short=True)
        return Reply(usage, self._as_text(output_of(info)))

    async def stream(self, buffer: EventBuffer, write: Callable[[str], None]) -> Reply:
        """Like `wait`, and gives `write` all the text on the way."""
        transcript = Transcript(self.run.run_id, write)
        last: Event | None = None
        if self.is_live:
            async with aclosing(buffer.paced(self.run.events, self.id.after)) as events:
                async for last in events:
                    if is_own(last):
                        transcript.add(last)
        if last and last.kind == "run.completed" and "redacted" not in last.payload:  # That saves reading the record.
            reply = Reply(self._used(Usage(**last.payload["usage"])), self._as_text(last.payload["output"]))
        else:
            reply = await self.wait()
        if not reply.calls:
            transcript.end(reply.text)
        return reply

    def _as_text(self, output: Json) -> str:
        return as_text(output) if self.prompt.config.output_schema is None else encode(output).decode()

    def _used(self, total: Usage) -> Usage:
        return Usage(**{name: count - getattr(self.usage_before, name) for name, count in total})

    def _calls(self, info: RunInfo) -> list[ToolCall]:
        terms = terms_digest(self.prompt)
        conversation = conversation_digest(self.prompt.previous_response_id, self.prompt.messages)
        interrupts = info.interrupts if self.has_parallel_calls else info.interrupts[:1]
        return [
            ToolCall(
                id=str(CallId(info.run_id, each.id, terms, conversation)),
                name=each.payload["tool"],
                arguments=each.payload["arguments"],
            )
            for each in interrupts
        ]
