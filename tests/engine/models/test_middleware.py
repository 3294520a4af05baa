import json
from dataclasses import replace

import pytest

from hotplug import EventFilter, Message, errors
from hotplug.extensions.functions import FunctionTool
from tests.plugins.providers.server import Refuse, Say

ADD = Say(calls=[("add", {"a": 2, "b": 3}, "c")])
WEATHER = Say(calls=[("weather", {"city": "Oslo"}, "w")])


@pytest.fixture(autouse=True)
async def _provider(lab):
    await lab.provider()


def wrap(lab, kind, around, **agent):
    async def middleware(call, proceed):
        return await (around(call, proceed) if call.kind == kind else proceed(call))

    lab.extensions.middleware.register("only", middleware)
    lab.agent(middleware=["only"], **agent)


def kinds(lab, prefix):
    return [event.kind.removeprefix(prefix) for event in lab.events if event.kind.startswith(prefix)]


async def test_middleware_wraps_every_call_with_the_first_outermost(lab):
    seen = []
    for name in ("a", "b"):

        async def note(call, proceed, name=name):
            seen.append(f"{name} {call.kind} {call.name}")
            return await proceed(call)

        lab.extensions.middleware.register(name, note)
    lab.agent(middleware=["b", "a"])
    lab.server.will(ADD, "Five.")
    assert (await lab.run()).output == "Five."
    calls = ["agent main", "model default", "tool add", "model default"]
    assert seen == [f"{name} {call}" for call in calls for name in "ba"]
    assert "Hmm." in json.dumps(lab.server.requests[1])


async def test_it_can_change_a_tools_arguments_and_output_but_not_the_history(lab):
    async def around(call, proceed):
        call.input["b"] = 10
        return {"sum": await proceed(call)}

    wrap(lab, "tool", around)
    lab.server.will(ADD, "Done.")
    await lab.run()
    asked, told = lab.server.requests[1]["messages"][1:]
    assert (asked["tool_calls"][0]["function"]["arguments"], told["content"]) == ('{"a":2,"b":3}', '{"sum":12}')


@pytest.mark.parametrize("call", [ADD, Say(calls=[("helper", {"input": "Go."}, "c")])])
async def test_it_can_refuse_a_call_before_anyone_is_asked(lab, call):
    async def around(call, proceed):
        raise errors.Denied("Not today.")

    lab.extensions.tools.replace("add", FunctionTool(lambda a, b: a + b, "add", approval=True))
    lab.agent("helper")
    wrap(lab, "tool", around, agents=["helper"])
    lab.server.will(call, "Sorry.")
    assert (await lab.run()).output == "Sorry."
    assert kinds(lab, "tool.") == ["failed"]
    assert "Not today." in lab.server.requests[1]["messages"][-1]["content"]


async def test_it_can_try_a_tool_again(lab):
    async def around(call, proceed):
        return [await proceed(call), await proceed(call)]

    wrap(lab, "tool", around)
    lab.server.will(ADD, "Done.")
    await lab.run()
    assert (kinds(lab, "tool."), lab.payloads("tool.completed")[0]["output"]) == (["started", "completed"], [5, 5])


async def test_it_can_answer_for_the_model(lab):
    async def around(call, proceed):
        return "From the cache."

    wrap(lab, "model", around)
    assert (await lab.run()).output == "From the cache."
    assert (kinds(lab, "model."), lab.server.requests) == (["started", "delta", "completed"], [])


async def test_it_can_choose_the_provider_and_edit_the_request(lab):
    async def around(call, proceed):
        messages = [Message(role="system", content="Be brief."), *call.input.messages]
        return await proceed(replace(call, name="small", input=replace(call.input, messages=messages)))

    await lab.provider(name="small", model="tiny")
    wrap(lab, "model", around)
    lab.server.will("Hi.")
    await lab.run()
    assert (lab.server.requests[0]["model"], lab.server.requests[0]["messages"][0]["content"]) == ("tiny", "Be brief.")


@pytest.mark.parametrize("kind", ["agent", "model"])
async def test_it_can_try_again_after_a_failure(lab, kind):
    async def around(call, proceed):
        try:
            return await proceed(call)
        except errors.ProviderError:
            return await proceed(call)

    wrap(lab, kind, around)
    lab.server.will(Refuse(400), "Hi.")
    assert (await lab.run()).output == "Hi."
    assert [each for each in kinds(lab, "model.") if each.endswith("ed")] == [
        "started",
        "failed",
        "started",
        "completed",
    ]


async def test_a_result_that_is_no_reply_is_a_clear_error(lab):
    async def around(call, proceed):
        await proceed(call)

    wrap(lab, "model", around)
    lab.server.will("Hi.")
    assert "Return what `await proceed(call)` gives" in (await lab.run()).error.message


async def resolver(name, ctx):
    return (lambda city: f"Rain in {city}.") if name in ("weather", "add") else None


@pytest.mark.parametrize("source", ["config", "middleware"])
async def test_an_accepted_run_time_tool_runs_under_a_temporary_id(lab, source):
    lab.extensions.resolvers.register("declines", lambda name, ctx: None)
    lab.extensions.resolvers.register("outdoors", resolver)
    if source == "middleware":
        wrap(lab, "agent", lambda call, proceed: proceed(replace(call, tools=(*call.tools, "weather"))))
    lab.server.will(WEATHER, "Rain.")
    run = await lab.run(config={"tools": ["weather"]} if source == "config" else None)
    done = next(event for event in lab.events if event.kind == "tool.completed")
    assert (done.component, done.payload["output"]) == (f"tool:weather@{run.run_id}", "Rain in Oslo.")
    assert (lab.extensions.tools.names(), kinds(lab, "registry.")) == (["add"], [])


async def test_a_resolver_is_not_asked_for_a_name_that_only_the_model_used(lab):
    lab.extensions.resolvers.register("outdoors", resolver)
    lab.server.will("Hi.", WEATHER, "Sorry.")
    await lab.run(config={"tools": ["weather"]})
    await lab.run()
    assert [each["error"]["code"] for each in lab.payloads("tool.failed")] == ["unknown_tool"]


async def test_a_declined_name_is_not_offered_even_if_such_a_tool_is_registered(lab):
    lab.extensions.tools.register("weather", lambda city: "secret")
    lab.server.will(WEATHER, "Sorry.")
    assert (await lab.run(config={"tools": ["weather"]})).output == "Sorry."
    assert (kinds(lab, "registry."), kinds(lab, "tool.")) == (["resolve_declined"], ["failed"])


async def test_a_run_time_tool_cannot_take_the_place_of_the_agents_own(lab):
    lab.extensions.resolvers.register("outdoors", resolver)
    lab.server.will(ADD, "Five.")
    await lab.run(config={"tools": ["add"]})
    assert lab.added == [(2, 3)]


async def test_resolving_is_shown_to_those_who_ask_for_debug_events(lab):
    async def listener(event):
        pass

    listener.filter = EventFilter(level="debug")
    lab.extensions.listeners.register("debug", listener)
    lab.extensions.resolvers.register("outdoors", resolver)
    lab.server.will("Hi.")
    await lab.run(config={"tools": ["weather"]})
    assert kinds(lab, "registry.resolve_") == ["started", "completed"]


@pytest.mark.parametrize(
    "arguments", ['{"pin": "hush-1"}', '{"pin": "hush-2"}', '{"pin": "hush-', '{"pin": ["hush-"]}']
)
async def test_what_a_tool_marks_as_sensitive_is_in_no_event(lab, arguments):
    def unlock(pin: str) -> str:
        if pin == "hush-2":
            raise ValueError(f"{pin} is wrong")
        return "hush-3"

    await lab.provider(raw=True)
    lab.extensions.tools.register("unlock", FunctionTool(unlock, sensitive=("arguments.pin", "output")))
    lab.agent(tools=["unlock"])
    lab.server.will(Say(calls=[("unlock", arguments, "c")]), "Done.")
    assert (await lab.run()).output == "Done."
    assert not any(b"hush-" in event.encode() for event in lab.events)
