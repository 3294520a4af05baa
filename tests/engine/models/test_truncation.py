"""A server that cuts long prompts is noticed from its usage, and no other is suspected."""

import re

import pytest

from hotplug import Completion, Scripted, Usage

PROSE = "The parcel left our warehouse on Monday, and should reach you within three working days. "


def by_length(text):
    return len(text) // 4


def by_words(text):
    return len(text.split())


class Cutting:
    """As Ollama does, it drops the oldest messages until the rest fit, and halves a last one that is too long."""

    def __init__(self, context, tokens=by_length):
        self.context, self.tokens = context, tokens

    async def stream(self, request):
        texts = [message.text for message in request.messages]
        while len(texts) > 1 and sum(map(self.tokens, texts)) > self.context:
            del texts[0]
        count = sum(map(self.tokens, texts))
        yield " ".join(re.findall(r"code-\d+", " ".join(texts))[:1]) or "I have forgotten."
        yield Completion(usage=Usage(input_tokens=count if count <= self.context else self.context // 2 + 2))


class Counting:
    def __init__(self, usage):
        self.usage = usage

    async def stream(self, request):
        yield "Fine."
        yield Completion(usage=self.usage("\n".join(message.text for message in request.messages)))


@pytest.mark.parametrize("tokens", [by_length, by_words])
@pytest.mark.parametrize(("context", "sentences"), [(1000, 10), (4096, 30), (4096, 120)])
async def test_a_thread_that_outgrows_the_context_is_summarised_and_forgets_nothing(lab, context, sentences, tokens):
    lab.extensions.chat_providers.register("default", Cutting(context, tokens))
    inputs = [f"Remember code-7. {PROSE * sentences}", *[PROSE * sentences] * 15]
    assert [(await lab.run(input, thread_id="t")).output for input in inputs] == ["code-7"] * 16


@pytest.mark.parametrize(
    "text", [PROSE * 250, '{"id":1,"state":"sent"},' * 1000, "包裹已于周一发出。" * 3000], ids=range(3)
)
async def test_one_input_that_is_cut_fails_with_the_remedy(lab, text):
    lab.extensions.chat_providers.register("default", Cutting(4096))
    error = (await lab.run(text)).error
    assert (error.code, "OLLAMA_CONTEXT_LENGTH" in error.message) == ("context_overflow", True)


HONEST = {
    "words": (PROSE * 100, lambda text: Usage(input_tokens=by_words(text))),
    "short words": ("a b " * 3000, lambda text: Usage(input_tokens=by_length(text))),
    "long tokens": (f"total{' ' * 60}{'-' * 60}\n" * 500, lambda text: Usage(input_tokens=len(text) // 40)),
    "Chinese": ("包裹已于周一发出。" * 500, lambda text: Usage(input_tokens=len(text) // 2)),
    "Hindi": ("पार्सल सोमवार को भेजा गया " * 500, lambda text: Usage(input_tokens=len(text) // 5)),
    "cache apart": (PROSE * 100, lambda text: Usage(input_tokens=1100, cached_tokens=by_length(text))),
    "no usage": (PROSE * 500, lambda text: Usage()),
    "a small constant": (PROSE * 500, lambda text: Usage(input_tokens=100)),
    "a large constant": (PROSE * 100, lambda text: Usage(input_tokens=2000)),
}


@pytest.mark.parametrize(("text", "usage"), HONEST.values(), ids=HONEST)
async def test_a_server_that_reads_everything_raises_no_alarm(lab, text, usage):
    lab.extensions.chat_providers.register("default", Counting(usage))
    for _ in range(5):
        assert (await lab.run(text, thread_id="t")).output == "Fine."
        assert not lab.payloads("model.failed")


async def test_a_picture_counts_for_nothing_however_many_bytes_it_has(lab):
    lab.extensions.chat_providers.register("default", Counting(lambda text: Usage(input_tokens=1100 + len(text))))
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "ab+/" * 50_000}}
    for _ in range(3):
        await lab.run({"messages": [{"role": "user", "content": [picture]}]}, thread_id="t")
        assert len(lab.payloads("model.started")) == len(lab.payloads("model.completed")) == 1


async def test_a_script_raises_no_alarm(lab):
    lab.extensions.chat_providers.register("default", Scripted(replies=["Fine."]))
    assert (await lab.run("one,two,three,four " * 2000)).output == "Fine."
