"""What an end user may reach. Every route, stream and protocol has that decided here.

A route is closed to end users until it names one of the rules of `Users`:

    @router.post("/runs/{run_id}/cancel", **needs("invoke", users=Users.OWN_RUN))
    async def cancel_run(gateway: TheGateway, caller: TheCaller, run_id: RunId) -> RunInfo:
        return shown_run(caller, await gateway.client.cancel(run_id))

Records and events leave through `shown_run`, `shown_page` and `shown_event`. Each function here lets the operator's
own services through, so a route need not ask who its caller is. `tests/gateway/test_end_users.py` tries every route
in the table with a stranger's token.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import cast

from starlette.requests import HTTPConnection

from hotplug.client.client import Client
from hotplug.types.approvals import long_answer
from hotplug.types.base import Json
from hotplug.types.errors import InvalidRequest, NotFound, PermissionDenied
from hotplug.types.events import Event
from hotplug.types.messages import FilePart, Message, input_messages
from hotplug.types.parsing import read
from hotplug.types.requests import END_USERS_SCORE, MAX_SCORE_NAME
from hotplug.types.runs import Interrupt, InvokeOptions, Owner, RunConfig, RunInfo, RunPage, Status
from hotplug.types.threads import ThreadInfo, ThreadPage
from hotplug_gateway.callers import APPROVE_SCOPE, Caller

END_USERS_OPTIONS = ("thread_id", "tags", "metadata", "context", "config")
"""The fields of an invoke that an end user may set, besides the input."""
OPERATORS_CONFIG = ("tools", "instructions")
"""The fields of `config` that an end user may not set. Its limits can only tighten the agent's own."""


class Users(StrEnum):
    """What a route lets end users do."""

    NEVER = "never"
    """Nothing: they get a 403. This is the default."""
    OWN_RUN = "own_run"
    """The `run_id` in the path or the query must be the user's own. That is checked before the route runs."""
    OWN_OR_PAUSED_RUN = "own_or_paused_run"
    """The same, but an approver also reaches the paused runs of their tenant."""
    OWN_DATA = "own_data"
    """The route takes `owner: TheOwner`, and passes it on to all that it reads or changes."""
    PUBLIC = "public"
    """The route finds agents and graphs, and starts runs, only with the methods of `Gateway` that take the caller."""


async def check_route(rule: Users, caller: Caller, connection: HTTPConnection, client: Client) -> None:
    """Refuses an end user whom the route's rule keeps out."""
    if rule is Users.NEVER:
        raise PermissionDenied("This is for the operator's own services, and not for end users.")
    if rule in (Users.OWN_RUN, Users.OWN_OR_PAUSED_RUN):
        in_path = connection.path_params.get("run_id")
        run_ids = {in_path} if in_path else set(connection.query_params.getlist("run_id"))
        if len(run_ids) != 1:
            raise PermissionDenied("An end user may follow only a run of their own. Name one with `run_id`.")
        await reachable_run(caller, client, run_ids.pop(), or_paused=rule is Users.OWN_OR_PAUSED_RUN)


# Reading


async def reachable_run(caller: Caller, client: Client, run_id: str, *, or_paused: bool = False) -> RunInfo:
    """A run's record. To an end user, another's run looks exactly like one that does not exist."""
    if not caller.is_end_user:
        return await client.get_run(run_id)
    missing = NotFound(f"You have no run {run_id}.")
    try:
        run = await client.get_run(run_id)
    except NotFound:
        raise missing from None
    if owns(caller, run) or (or_paused and _may_review(caller, run)):
        return run
    raise missing


def owns(caller: Caller, found: RunInfo | ThreadInfo) -> bool:
    return (found.tenant, found.user) == (caller.account.tenant, caller.account.user)


def _is_approver(caller: Caller) -> bool:
    return caller.session is not None and caller.session.may_approve


def _may_review(caller: Caller, run: RunInfo) -> bool:
    """A run with no owner at all is the operator's, also for an approver whose token names no tenant."""
    in_tenant = run.tenant == caller.account.tenant and (run.tenant, run.user) != (None, None)
    return _is_approver(caller) and in_tenant and run.status == "interrupted"


def owner_for(caller: Caller, tenant: str | None = None, user: str | None = None) -> Owner:
    """Whose data a request is about, given the `tenant` and the `user` that it names."""
    account = caller.account
    if caller.is_end_user:
        if tenant not in (None, account.tenant) or user not in (None, account.user):
            raise NotFound("You have nothing under that tenant and user. Leave both out: your token names them.")
        return account.owner
    return Owner(tenant=_agreed("tenant", tenant, account.tenant), user=_agreed("user", user, account.user))


def _agreed(field: str, named: str | None, in_header: str | None) -> str | None:
    if named and in_header and named != in_header:
        raise InvalidRequest(f"`{field}` differs from the header Hotplug-{field.title()}. Leave one out.")
    return named or in_header


def listed_owner(caller: Caller, tenant: str | None, user: str | None, status: Status | None) -> Owner:
    """The filter for a list of runs. An approver who asks for the paused ones gets those of the whole tenant."""
    if status == "interrupted" and _is_approver(caller):
        return Owner(tenant=owner_for(caller, tenant)["tenant"], user=user)
    return owner_for(caller, tenant, user)


def shown_run(caller: Caller, run: RunInfo) -> RunInfo:
    """An end user sees only the scores that they gave, under the names that they gave them."""
    if not caller.is_end_user:
        return run
    scores = {
        name.removeprefix(END_USERS_SCORE): value
        for name, value in run.scores.items()
        if name.startswith(END_USERS_SCORE) and owns(caller, run)
    }
    return run.replace(traceback=None, replica=None, scores=scores)


def shown_page(caller: Caller, page: RunPage) -> RunPage:
    """A filter with no tenant matches every tenant, so each run is checked. A cursor ends in some run's id."""
    if not caller.is_end_user:
        return page
    runs = [shown_run(caller, run) for run in page.runs if owns(caller, run) or _may_review(caller, run)]
    if page.next is None:
        return RunPage(runs=runs)
    time, colon, run_id = page.next.partition(":")
    return RunPage(runs=runs, next=page.next if runs and runs[-1].run_id == run_id else time + colon)


def shown_threads(caller: Caller, page: ThreadPage) -> ThreadPage:
    if not caller.is_end_user:
        return page
    return page.replace(threads=[thread for thread in page.threads if owns(caller, thread)])


def shown_event(caller: Caller, event: Event) -> Event:
    """Events about the registry, the fleet and the steps of code keep their places, but tell an end user nothing."""
    if not caller.is_end_user:
        return event
    if event.kind.startswith(("registry.", "listener.", "agent.step_")):
        return event.replace(component=None, payload={})
    hidden = {key: None for key in ("replica", "raw") if key in event.payload}
    return event.replace(payload=event.payload | hidden) if hidden else event


# Starting runs


@dataclass(frozen=True)
class Conversation:
    """An agent's input from a protocol whose clients send the whole conversation, earlier answers included."""

    messages: list[dict[str, Json]]
    restored_calls: frozenset[str] = frozenset()
    """The ids of calls of the agent's own tools that the gateway has put in, and that therefore stay."""

    def __post_init__(self) -> None:
        input_messages({"messages": self.messages})  # A malformed message is refused before a run is started.


def check_options(caller: Caller, sent: Mapping[str, Json]) -> None:
    """Refuses the fields of an invoke's body that are not an end user's to set."""
    if not caller.is_end_user:
        return
    refused = [name for name, value in sent.items() if value is not None and name not in END_USERS_OPTIONS]
    config = sent.get("config") or {}
    refused += [f"config.{name}" for name in OPERATORS_CONFIG if config.get(name)]
    if refused:
        raise PermissionDenied(f"An end user cannot set `{refused[0]}`. Leave it out.")


def options_for(caller: Caller, options: InvokeOptions) -> InvokeOptions:
    """The options of a run that this caller starts: it gets their owner and their plan."""
    account = caller.account
    added: dict[str, Json] = dict(owner_for(caller, options.get("tenant"), options.get("user")))
    added["plan"] = _agreed("plan", options.get("plan"), account.plan)
    if caller.session:
        added["context"] = {**account.owner, "claims": caller.session.claims, "client": options.get("context", {})}
        if options.get("config"):  # A protocol may have made instructions of its client's system messages.
            added["config"] = _config_of(options).model_dump(exclude_unset=True, exclude=set(OPERATORS_CONFIG))
    return cast(InvokeOptions, options | {name: value for name, value in added.items() if value is not None})


def _config_of(options: InvokeOptions) -> RunConfig:
    config = options.get("config")
    return config if isinstance(config, RunConfig) else read(RunConfig, dict(config or {}))


def input_for(caller: Caller, input: Json | Conversation, options: InvokeOptions) -> Json:
    """The input of a run that this caller starts. An end user speaks neither for the system nor for its tools."""
    if not caller.is_end_user:
        return {"messages": input.messages} if isinstance(input, Conversation) else input
    if isinstance(input, Conversation):
        clients_tools = {tool.name for tool in _config_of(options).caller_tools}
        messages = _clients_part(input_messages({"messages": input.messages}), clients_tools, input.restored_calls)
        _check_files(messages)
        return {"messages": [message.model_dump(mode="json", exclude_none=True) for message in messages]}
    for conversation in _conversations_in(input):
        messages = input_messages(conversation)
        if any(message.role != "user" or message.tool_calls for message in messages):
            raise PermissionDenied("An end user may send only user messages. Leave the others out.")
        _check_files(messages)
    return input


def _clients_part(messages: list[Message], clients_tools: set[str], restored: frozenset[str]) -> list[Message]:
    """What the user and the assistant said, and the calls and results of the tools that the client runs itself."""
    kept: list[Message] = []
    call_ids: set[str | None] = set()
    for message in messages:
        if message.role == "user":
            kept.append(message.replace(tool_calls=()))
        elif message.role == "assistant":
            calls = tuple(call for call in message.tool_calls if call.name in clients_tools or call.id in restored)
            call_ids = {call.id for call in calls}
            if calls or message.content:
                kept.append(message.replace(tool_calls=calls))
        elif message.role == "tool" and message.tool_call_id in call_ids:
            kept.append(message)
    if not kept:
        raise InvalidRequest("There is nothing to answer. Send a user's message.")
    return kept


def _conversations_in(input: Json) -> Iterator[Json]:
    """Each part that an agent would read as messages. A graph may hand any part of its input to an agent."""
    unvisited = [input]
    while unvisited:
        value = unvisited.pop()
        if isinstance(value, list):
            unvisited += value
        elif isinstance(value, dict) and value.keys() == {"messages"} and _has_roles(value["messages"]):
            yield value
        elif isinstance(value, dict):
            unvisited += value.values()


def _has_roles(messages: Json) -> bool:
    if not isinstance(messages, list):
        return False
    return any(isinstance(each, dict) and "role" in each for each in messages)


def _check_files(messages: list[Message]) -> None:
    for message in messages:
        if any(isinstance(part, FilePart) and part.file.file_id for part in message.parts):
            raise PermissionDenied("A `file_id` may be anyone's file at the provider. Send the file as `file_data`.")


# Going on with runs


def check_retry(caller: Caller, *, latest: bool) -> None:
    if latest and caller.is_end_user:
        raise PermissionDenied("An end user cannot retry with `latest`. Leave it out.")


def score_name_for(caller: Caller, name: str) -> str:
    """The name that a score is kept under. An end user's can never be the operator's, or an evaluator's."""
    if not caller.is_end_user:
        return name
    longest = MAX_SCORE_NAME - len(END_USERS_SCORE)
    if len(name) > longest:
        raise InvalidRequest(f"The score's `name` has over {longest} characters. Choose a shorter one.")
    return END_USERS_SCORE + name


async def resume(caller: Caller, client: Client, run_id: str, answers: Mapping[str, Json]) -> RunInfo:
    """Answers a run's interrupts, if the caller may answer every one of them."""
    if caller.is_end_user:
        run = await reachable_run(caller, client, run_id, or_paused=True)
        if run.parent_run_id:
            run = await client.get_run(run.root_run_id)
        answers = {id: _answer_for(caller, run, id, answer) for id, answer in answers.items()}
    return shown_run(caller, await client.resume(run_id, answers))


def _answer_for(caller: Caller, run: RunInfo, interrupt_id: str, answer: Json) -> Json:
    if interrupt_id in run.answers:  # It cannot change any more, and sending the same again is harmless.
        signed = _signed(caller, answer)
        return signed if signed == run.answers[interrupt_id] else answer
    # An id that is not open now is never passed on: by the time it arrived, it might be an approval's.
    interrupt = next((each for each in run.interrupts if each.id == interrupt_id), None)
    if interrupt is None:
        raise NotFound(f"Run {run.run_id} has no open interrupt {interrupt_id[:80]!r}.")
    _check_may_answer(caller, run, interrupt)
    return _signed(caller, answer) if interrupt.is_approval else answer


def _check_may_answer(caller: Caller, run: RunInfo, interrupt: Interrupt) -> None:
    if not interrupt.is_approval:
        if not owns(caller, run):
            raise PermissionDenied(f"Interrupt {interrupt.id} is a question, which only the run's own user answers.")
    elif not _is_approver(caller) and interrupt.payload.get("by") != "user":
        raise PermissionDenied(f"This approval is not yours to answer. It needs the scope {APPROVE_SCOPE}.")


def _signed(caller: Caller, answer: Json) -> Json:
    """An approval's answer is by the token's user, whoever it says that it is by."""
    answer = long_answer(answer)
    return answer | {"by": caller.account.user} if isinstance(answer, dict) else answer
