"""One input that a provider rejects does not break its thread."""

import json

import pytest

from hotplug import Completion, ToolCall, errors
from hotplug.extensions.functions import FunctionTool
from tests.plugins.providers.server import Refuse


class Picky:
    """Fails on any request that holds a key of `rejects`. It calls the tool that a message names after "Call"."""

    def __init__(self):
        self.rejects = {}
        self.requests = []

    async def stream(self, request):
        sent = json.dumps([message.model_dump() for message in request.messages])
        self.requests.append(sent)
        for text, outcome in self.rejects.items():
            if text in sent:
                if isinstance(outcome, Exception):
                    raise outcome
                yield outcome
                return
        if request.messages[-1].text.startswith("Call "):
            yield ToolCall(name=request.messages[-1].text.split()[1])
        else:
            yield "Fine."


@pytest.fixture
def model(lab):
    lab.extensions.chat_providers.register("default", provider := Picky())
    return provider


def with_picture(url, text="Look."):
    parts = [{"type": "text", "text": text}, {"type": "image_url", "image_url": {"url": url}}]
    return {"messages": [{"role": "user", "content": parts}]}


async def say(lab, input="Go on."):
    run = await lab.run(input, thread_id="t")
    return run.error.code if run.error else run.output


async def test_an_unreadable_picture_is_left_out_and_all_else_stays(lab, model):
    model.rejects["BROKEN"] = errors.ProviderError("Some wording of its own.")
    await say(lab, with_picture("data:image/png;base64,GOOD"))
    assert await say(lab, with_picture("data:image/png;base64,BROKEN", "My receipt.")) == "provider_error"

    assert await say(lab) == "Fine."
    assert [payload["count"] for payload in lab.payloads("agent.withheld")] == [1]
    model.requests.clear()
    assert await say(lab) == "Fine."
    (sent,) = model.requests
    assert all(text in sent for text in ("GOOD", "My receipt.", "could not be read"))
    assert "BROKEN" in (await lab.runtime.thread_messages("t")).model_dump_json()


@pytest.mark.parametrize(
    ("outcome", "code"),
    [(errors.Refused("No."), "refused"), (Completion(finish="content_filter"), "incomplete_answer")],
)
async def test_a_refused_message_is_not_sent_again(lab, model, outcome, code):
    model.rejects["forbidden"] = outcome
    await say(lab, "I am Kim.")
    assert await say(lab, "Something forbidden.") == code
    model.requests.clear()

    assert await say(lab) == "Fine."
    (sent,) = model.requests
    assert "I am Kim." in sent


async def test_a_filter_in_unknown_words_is_got_past_too(lab, model):
    model.rejects["forbidden"] = errors.ProviderError("Error 1301.")
    assert [await say(lab, "Something forbidden."), await say(lab)] == ["provider_error", "Fine."]


@pytest.mark.parametrize(("expired", "named"), [([0], False), ([0, 1, 2, 3], False), ([3], True)])
async def test_pictures_whose_addresses_have_expired_are_left_out(lab, model, expired, named):
    urls = [f"https://example.com/{n}.png" for n in range(6)]
    for url in urls:
        await say(lab, with_picture(url))
    for n in expired:
        model.rejects[urls[n]] = errors.ProviderError(f"Cannot download {urls[n] if named else 'it'}.")

    assert await say(lab) == "Fine."
    model.requests.clear()
    await say(lab)
    (sent,) = model.requests
    assert [n for n, url in enumerate(urls) if url not in sent] == expired


async def test_a_picture_that_expires_during_a_pause_is_left_out_and_a_replay_asks_nothing_again(lab, model):
    lab.extensions.tools.register("pay", FunctionTool(lambda: "Call sign", "pay", approval=True))
    lab.extensions.tools.register("sign", FunctionTool(lambda: "signed", "sign", approval=True))
    lab.agent(tools=["pay", "sign"])
    run = await lab.run(with_picture("https://example.com/bill.png", "Call pay"), thread_id="t")
    model.rejects["bill.png"] = errors.ProviderError("Cannot download it.")
    for _ in range(2):
        await lab.runtime.resume(run.run_id, {run.interrupts[0].id: True})
        run = await lab.runtime.run(run.run_id).wait()
    assert (run.output, len(model.requests)) == ("Fine.", 4)


async def test_a_refused_tool_result_is_left_out_but_its_call_is_not(lab, model):
    lab.extensions.tools.register("fetch", lambda: "A forbidden page.")
    lab.agent(tools=["fetch"])
    model.rejects["forbidden"] = errors.Refused("No.")
    assert [await say(lab, "Call fetch"), await say(lab)] == ["refused", "Fine."]
    assert '"name": "fetch"' in model.requests[-1]


async def test_a_turn_that_is_refused_only_after_a_tool_call_is_left_out_whole(lab, model):
    lab.extensions.tools.register("fetch", lambda: model.rejects.update(forbidden=errors.Refused("No.")))
    lab.agent(tools=["fetch"])
    assert [await say(lab, "Call fetch for something forbidden"), await say(lab)] == ["refused", "Fine."]


async def test_a_message_that_failed_in_an_outage_stays(lab, model):
    model.rejects = {"Kim": errors.ProviderUnavailable("Down.")}
    await say(lab, "I am Kim.")
    model.rejects = {"forbidden": errors.Refused("No.")}
    assert [await say(lab, "Something forbidden."), await say(lab)] == ["refused", "Fine."]
    assert "I am Kim." in model.requests[-1]


async def test_another_model_is_shown_what_the_first_could_not_read(lab, model):
    await say(lab, with_picture("data:image/png;base64,GOOD"))
    model.rejects["image_url"] = errors.ProviderError("This model reads text only.")
    assert await say(lab) == "Fine."
    model.rejects, model.fingerprint = {}, "another model"
    await say(lab)
    assert "GOOD" in model.requests[-1]


async def test_a_summary_is_not_given_a_refused_message(lab, model):
    model.context_window = 1000
    model.rejects["forbidden"] = errors.Refused("No.")
    await say(lab, "Something forbidden.")
    assert [await say(lab, "word " * 200) for _ in range(5)] == ["Fine."] * 5
    assert any("<transcript>" in sent for sent in model.requests)


async def test_a_refusal_gives_its_reason_and_may_fall_back(lab, api):
    filtered = Refuse(400, {"code": "content_filter", "message": "Too violent."})
    lab.server.will(filtered, filtered, "Spare here.")
    error = (await lab.run()).error
    assert (error.code, "Too violent" in error.message) == ("refused", True)
    await lab.provider("openai", "spare")
    lab.agent(fallbacks=["spare"])
    assert (await lab.run()).output == "Spare here."


async def test_a_fallback_with_a_bad_key_does_not_hide_a_refusal(lab, model):
    await lab.provider("openai", "spare", api_key="wrong")
    lab.agent(fallbacks=["spare"])
    model.rejects["forbidden"] = errors.Refused("No.")
    assert [await say(lab, "Something forbidden."), await say(lab)] == ["refused", "Fine."]


@pytest.mark.parametrize("refusal", [Refuse(401), Refuse(429, {"code": "project_spend_limit_exceeded"})])
async def test_a_fault_of_the_account_is_not_blamed_on_the_thread(lab, api, refusal):
    lab.server.will(refusal, refusal)
    assert [await say(lab), await say(lab)] == ["provider_error"] * 2
    assert len(lab.server.requests) == 2
