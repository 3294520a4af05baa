"""Finds the run that answers a request: a paused one that waits for its function results, or a new one.

The caller never sees the calls of the agent's own tools. So function results go to the run that asked for them, which
still has those calls. If the request has changed in any other way, that run cannot honour it. It is cancelled, and
a new run is told what its tools had done, so that nothing is done twice.
"""

from dataclasses import replace
from itertools import takewhile

from hotplug.events.run import Run
from hotplug.types.ids import new_run_id
from hotplug.types.messages import NO_USAGE, Message, Usage
from hotplug_gateway import ownership
from hotplug_gateway.callers import Caller
from hotplug_gateway.gateway import Gateway
from hotplug_gateway.idempotency import claim, first_value, within
from hotplug_gateway.protocols.answers import speaks_live
from hotplug_gateway.protocols.v1.ids import CallId, ReplyId, conversation_digest, terms_digest
from hotplug_gateway.protocols.v1.past import own_calls_before, own_run
from hotplug_gateway.protocols.v1.prompts import Body, Prompt
from hotplug_gateway.protocols.v1.replies import PendingReply
from hotplug_gateway.protocols.v1.threads import check_results_have_calls, follow_up

MAX_EARLIER_RUNS = 50
"""From how many runs of an unfinished turn the agent's own calls are restored."""


class Starter:
    """Starts or resumes the run for one request."""

    def __init__(self, gateway: Gateway, caller: Caller, body: Body, prompt: Prompt) -> None:
        self._gateway = gateway
        self._client = gateway.client
        self._caller = caller
        self._body = body
        self._prompt = prompt

    async def start(self, idempotency_key: str | None) -> PendingReply:
        prompt = self._prompt
        owner = self._caller.account.owner
        self._gateway.check_room()
        is_live = await speaks_live(self._gateway, self._caller, prompt.agent, prompt.config)
        keyed_id = await claim(self._client.nats, idempotency_key, self._body, prompt.agent, None, *within(owner))
        if resumed := await self._resume(keyed_id):
            reply_id, usage = resumed
            run = self._client.run(reply_id.run_id)
        else:
            run = await self._invoke(keyed_id)
            reply_id = ReplyId(run.run_id, 1)
            usage = NO_USAGE
        return PendingReply(
            client=self._client,
            run=run,
            id=reply_id,
            prompt=prompt,
            usage_before=usage,
            is_live=is_live,
            has_parallel_calls=self._body.parallel_tool_calls,
        )

    async def _resume(self, keyed_id: str | None) -> tuple[ReplyId, Usage] | None:
        """If the request only brings a paused run's function results, passes them on. Gives the run's usage so far."""
        results = _awaited_results(self._prompt)
        if not results:
            return None
        run = await own_run(self._client, self._caller, next(iter(results)).run_id)
        if run is None:
            return None
        answers = {id.interrupt_id: text for id, text in results.items()}
        open_calls = {each.id for each in run.interrupts if each.is_tool_call}
        attempt = run.attempt + 1 if run.status == "interrupted" and answers.keys() <= open_calls else 0
        if keyed_id:  # A repeated request finds the run further on, and must decide as the first one did.
            attempt = int(await first_value(self._client.nats, f"resumed.{keyed_id}", b"%d" % attempt))
        if not attempt:
            return None
        await ownership.resume(self._caller, self._client, run.run_id, answers)
        return ReplyId(run.run_id, attempt), run.usage

    async def _invoke(self, run_id: str | None) -> Run:
        messages, restored_ids = await self._with_own_calls()
        prompt = replace(self._prompt, messages=messages)
        thread_id = None
        if prompt.previous_response_id:
            run_id = run_id or new_run_id()
            prompt, thread_id = await follow_up(self._client, self._caller, prompt, run_id)
        else:
            check_results_have_calls(prompt.messages)
            if prompt.is_stored:
                thread_id = run_id or new_run_id()
        sent = [message.model_dump(mode="json", exclude_none=True) for message in prompt.messages]
        return await self._gateway.invoke(
            self._caller,
            prompt.agent,
            ownership.Conversation(sent, restored_ids),
            run_id=run_id,
            thread_id=thread_id,
            metadata=self._body.metadata or {},
            config=prompt.config,
            context=self._body.model_dump(include={"user"}, exclude_none=True),
        )

    async def _with_own_calls(self) -> tuple[list[Message], frozenset[str]]:
        """The messages with what earlier runs did for a turn that is still unanswered, and the ids of those calls."""
        messages = list(self._prompt.messages)
        restored_ids: set[str] = set()
        for place, call in _last_call_of_each_run(messages)[:MAX_EARLIER_RUNS]:
            if _is_previous(self._prompt, call):
                continue
            run = await own_run(self._client, self._caller, call.run_id)
            if run is None:
                continue
            if any(each.id == call.interrupt_id for each in run.interrupts):
                await self._client.cancel(run.run_id)
            own = await own_calls_before(self._client, call)
            restored_ids |= {made.id for message in own for made in message.tool_calls}
            messages[place:place] = own
        return messages, frozenset(restored_ids)


def _awaited_results(prompt: Prompt) -> dict[CallId, str]:
    """The function results that end the messages, if they are all that is new since the request which led to them."""
    results = list(takewhile(lambda message: message.role == "tool", reversed(prompt.messages)))
    if not results or prompt.config.tool_choice == "required":
        return {}
    earlier = prompt.messages[: -len(results)]
    while earlier and earlier[-1].role == "assistant":
        earlier.pop()
    terms = terms_digest(prompt)
    conversation = conversation_digest(prompt.previous_response_id, earlier)

    found: dict[CallId, str] = {}
    for result in results:
        id = CallId.parse(result.tool_call_id)
        if id is None or id.terms != terms or result.has_attachments:
            return {}
        if id.conversation != conversation and (earlier or not _is_previous(prompt, id)):
            return {}
        found[id] = result.text
    return found if len({id.run_id for id in found}) == 1 else {}


def _is_previous(prompt: Prompt, call: CallId) -> bool:
    """Whether the call is from the previous response's run, whose thread has all that it did."""
    return bool(
        prompt.previous_response_id and ReplyId.parse("resp", prompt.previous_response_id).run_id == call.run_id
    )


def _last_call_of_each_run(messages: list[Message]) -> list[tuple[int, CallId]]:
    """Those since the assistant's last final answer, with the places of their messages, the latest first."""
    found: dict[str, tuple[int, CallId]] = {}
    for place, message in reversed(list(enumerate(messages))):
        if message.role == "assistant" and not message.tool_calls:
            break
        for call in message.tool_calls:
            if id := CallId.parse(call.id):
                found.setdefault(id.run_id, (place, id))
    return list(found.values())
