"""What Gemini, DeepSeek, vLLM, Azure and others need beyond the API that they share."""

import pytest

from hotplug import ChatRequest, Message
from hotplug.plugins.providers.openai import OpenAISpec
from tests.plugins.providers.server import Refuse, Say, Send, chunk, sse

ADD = Say(calls=[("add", {"a": 2, "b": 3}, "c1"), ("add", {"a": 1, "b": 1}, "c2")])
CALL = {"id": "g1", "function": {"name": "add", "arguments": '{"a": 1, "b": 1}'}}
STAND_IN = {"google": {"thought_signature": "skip_thought_signature_validator"}}


def answers_in(body):
    return [message for message in body["messages"] if message["role"] == "assistant"]


async def fall_back_in_mid_turn(lab, model, *answers):
    """Another model makes the turn's first calls, and `model` must go on from there."""
    await lab.provider("anthropic", retries=0)
    await lab.provider(name="spare", model=model)
    lab.agent(fallbacks=["spare"])
    lab.server.will(ADD, Refuse(503), *answers)
    assert (await lab.run()).output == "Done."
    return answers_in(lab.server.requests[-1])


async def test_gemini_gets_its_own_signatures_and_a_stand_in_for_anothers_calls(lab):
    own = {"google": {"thought_signature": "abc"}}
    signed = Send(sse(chunk("stop", tool_calls=[CALL | {"extra_content": own}])))
    sent = await fall_back_in_mid_turn(lab, "gemini-3.8-flash", signed, Refuse(503), "Done.")
    signatures = [[call.get("extra_content") for call in answer["tool_calls"]] for answer in sent]
    assert signatures == [[STAND_IN, None], [own]]


async def test_deepseek_gets_its_own_reasoning_and_an_empty_one_for_anothers_calls(lab):
    sent = await fall_back_in_mid_turn(lab, "deepseek-v4-pro", ADD, Refuse(503), "Done.")
    assert [answer["reasoning_content"] for answer in sent] == ["", "Hmm."]


async def test_other_servers_get_no_stand_in(lab):
    [answer] = await fall_back_in_mid_turn(lab, "m", "Done.")
    assert answer.keys() == {"role", "content", "tool_calls"}
    assert "extra_content" not in answer["tool_calls"][0]


async def test_a_model_under_an_alias_gets_the_stand_in_that_its_server_asks_for(lab):
    unsigned = Refuse(400, {"message": "Function call is missing a thought_signature in functionCall parts."})
    [answer] = await fall_back_in_mid_turn(lab, "alias", unsigned, "Done.")
    assert answer["tool_calls"][0]["extra_content"] == STAND_IN


async def test_a_quirk_that_did_not_help_is_forgotten(lab):
    await lab.provider(max_tokens=50)
    echo = Refuse(400, {"message": "Bad field near 'max_completion_tokens'."})
    lab.server.will(echo, echo, "Hi.")
    assert (await lab.run()).error.code == "provider_error"
    await lab.run()
    assert ["max_tokens" in body for body in lab.server.requests] == [True, False, True]


async def test_vllms_reasoning_goes_back_under_its_own_name(lab):
    await lab.provider()
    lab.server.will(Send(sse(chunk(reasoning="Let me "), chunk("stop", reasoning="add.", tool_calls=[CALL]))), "Two.")
    await lab.run()
    assert answers_in(lab.server.requests[1])[0]["reasoning"] == "Let me add."


async def test_anthropics_thinking_through_a_router_is_left_out_after_an_edit(lab):
    await lab.provider()
    details = [{"type": "reasoning.text", "format": "anthropic-claude-v1", "text": "Hm.", "signature": "abc"}]
    lab.server.will(Send(sse(chunk("stop", content="Hi.", reasoning="Hm.", reasoning_details=details))), "Bye.")
    await lab.run(thread_id="t")
    lab.agent(instructions="Be brief.")
    await lab.run(thread_id="t")
    assert answers_in(lab.server.requests[1]) == [{"role": "assistant", "content": "Hi."}]


async def test_thinking_that_only_the_total_shows_counts_as_output(lab):
    await lab.provider()
    usage = {"prompt_tokens": 20, "completion_tokens": 15, "total_tokens": 5035}
    lab.server.will(Send(sse(chunk("stop", content="Hi.") | {"usage": usage})))
    assert (await lab.run()).usage.output_tokens == 5015


@pytest.mark.parametrize(
    ("host", "field"),
    [
        ("api.openai.com", "max_completion_tokens"),
        ("a.openai.azure.com", "max_completion_tokens"),
        ("a.cognitiveservices.azure.com", "max_completion_tokens"),
        ("a.services.ai.azure.com", "max_completion_tokens"),
        ("api.deepseek.com", "max_tokens"),
    ],
)
def test_the_limit_of_an_answer_has_the_name_that_the_host_knows(host, field):
    provider = OpenAISpec(model="m", api="chat", base_url=f"https://{host}/v1", max_tokens=50)
    body = provider.body(ChatRequest([Message(role="user", content="Hi.")]), provider.known_quirks())
    assert body[field] == 50


@pytest.mark.parametrize(
    ("thinking", "limit"), [(None, 32_000), ({"type": "enabled", "budget_tokens": 40_000}, 48_192)]
)
async def test_anthropics_default_limit_leaves_room_to_think(lab, thinking, limit):
    await lab.provider("anthropic", thinking=thinking)
    lab.server.will("Hi.")
    await lab.run()
    assert lab.server.requests[0]["max_tokens"] == limit


async def test_anthropics_default_limit_gives_way_to_a_models_own(lab):
    await lab.provider("anthropic")
    lab.server.will(Refuse(400, {"message": "max_tokens: 32000 > 8192, which is the maximum allowed."}), "Hi.")
    assert (await lab.run()).output == "Hi."
    assert lab.server.requests[1]["max_tokens"] == 8192
