"""JSON is found in an answer that holds more than JSON, and is never guessed."""

import pytest

from hotplug import Message
from hotplug.engine.models.output import Output


def read(text, kind="object"):
    output = Output({"type": kind})
    return "asked again" if output.retry_prompt(Message(role="assistant", content=text)) else output.value


@pytest.mark.parametrize(
    "text",
    [
        '<think>\nPerhaps {"age": 1}?\n</think>\n\n{"age": 36}',
        'Perhaps {"age": 1}?</think>```json\n{"age": 36}\n```',
        'Here is the JSON: {"age": 36}',
        'As the text [1] says, it is {"age": 36}. Anything else?',
        'For {name}:\n```JSON\n{"age": 36}\n```\nAnything else?',
    ],
)
def test_json_is_read_after_thinking_or_a_lead_in(text):
    assert read(text) == {"age": 36}


def test_lists_and_plain_values_are_read_too():
    assert read("The ages are:\n[36, 37]", "array") == [36, 37]
    assert read("<think>Hmm.</think> 36", "integer") == 36


def test_tags_and_fences_inside_json_are_only_text():
    assert read('{"note": "</think> ```{}```"}') == {"note": "</think> ```{}```"}
    assert read('```json\n{"note": "```1```"}\n```') == {"note": "```1```"}
    assert read('Here: {"note": "```{} ```"}') == {"note": "```{} ```"}


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ('<think>Perhaps {"age": 1}', "object"),
        ('Either {"age": 36} or {"age": 37}.', "object"),
        ('Here: {"person": {"age": 36}, "name": ', "object"),
        ('Here it is [{"age": 36}]', "object"),
        ("I cannot tell, see [1].", "array"),
        ("Here: " + "[" * 100_000, "array"),
    ],
    ids=range(6),
)
def test_a_draft_a_choice_or_a_fragment_is_not_taken_for_the_answer(text, kind):
    assert read(text, kind) == "asked again"
