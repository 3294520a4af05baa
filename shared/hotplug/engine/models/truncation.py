"""Notices a server that cuts a long prompt and answers as if it had read it all, as Ollama does.

The only sign is its count of input tokens. We do not have its tokeniser, so the count is held against the fewest tokens
that the prompt can have. Pictures, files, thinking and templates only add to a count, so they raise no alarm.
"""

import re
from collections.abc import Iterable, Sequence

from hotplug.engine.models.thinking import without_thinking
from hotplug.types.base import as_text
from hotplug.types.errors import ContextOverflow
from hotplug.types.messages import ChatRequest, Message, Reply

MIN_COUNT = 200
"""A smaller count says nothing of whether the server really counts. Stand-ins for a model report such numbers."""
MIN_UNPROVEN_COUNT = 1024
"""The least that is believed of a server not yet seen to count: half of Ollama's smallest default context."""
MAX_REMEMBERED_PROMPTS = 4096

_CJK = "\u3040-\u9fff\uac00-\ud7af"
_WORD = re.compile(rf"[{_CJK}]{{1,3}}|[^\s!-/:-@\[-`{{-~{_CJK}]+")
"""Up to three Chinese, Japanese or Korean characters; or whatever stands between spaces and ASCII punctuation."""
_BYTES_A_TOKEN = 5
"""Text of short words has no more than this, on average."""


class TruncationDetector:
    """Checks the token counts of one provider. What it learns stays in this process."""

    def __init__(self) -> None:
        self._counts_truly = False
        """Whether it has given a count that suits its prompt."""
        self._distinct_counts: set[int] = set()
        """Up to two. A server that gives one count for every prompt does not count."""
        self._tokens_by_prompt: dict[int, int] = {}
        """By the hash of a recent prompt. A prompt that goes on from that one must have more."""

    def check(self, request: ChatRequest, reply: Reply) -> None:
        """Raises `ContextOverflow` if the server counted too few tokens to have read the whole request."""
        count = reply.usage.input_tokens
        if count >= MIN_COUNT or (count and self._counts_truly):
            self._check(request, reply)
        if count and len(self._distinct_counts) < 2:
            self._distinct_counts.add(count)

    def _check(self, request: ChatRequest, reply: Reply) -> None:
        count = reply.usage.input_tokens
        texts = [_text(message) for message in request.messages]
        tools = as_text([(tool.name, tool.description, tool.parameters) for tool in request.tools])
        hashes = _prefix_hashes(hash((reply.model, tools)), request.messages)
        whole = "\n".join([*texts, *(tool.description for tool in request.tools)])
        size = len(whole.encode())

        expected = self._expected(hashes, texts, count)
        # One model can be served with several templates, which differ most in how they write tools.
        fewest = expected - expected // 20 - len(tools) // 8 - 32
        fewest = max(fewest, _fewest_tokens(whole, size, count))

        # Some servers leave cached tokens out of the count.
        if count + reply.usage.cached_tokens < fewest and self._believes(count):
            raise ContextOverflow(
                f"The server read {count:,} tokens of a prompt that has at least {fewest:,}, so it cut the prompt. "
                "Give the model a longer context, as OLLAMA_CONTEXT_LENGTH does for Ollama."
            )
        if max(fewest, MIN_COUNT) <= count <= (size + len(tools)) // 2:
            self._counts_truly = True
            # Within a turn a count may include thinking, which servers drop once the user speaks again.
            if request.messages[-1].role == "user":
                self._remember(hashes[-1], max(count, expected))

    def _believes(self, count: int) -> bool:
        if self._distinct_counts == {count}:
            return False
        return self._counts_truly or count >= MIN_UNPROVEN_COUNT

    def _expected(self, hashes: Sequence[int], texts: Sequence[str], count: int) -> int:
        """The tokens of the longest earlier prompt that this one starts with, and the fewest that the rest adds."""
        for end in range(len(hashes), 0, -1):
            if tokens := self._tokens_by_prompt.get(hashes[end - 1]):
                rest = "\n".join(texts[end:])
                return tokens + _fewest_tokens(rest, len(rest.encode()), count - tokens)
        return 0

    def _remember(self, prompt: int, tokens: int) -> None:
        self._tokens_by_prompt[prompt] = tokens
        if len(self._tokens_by_prompt) > MAX_REMEMBERED_PROMPTS:
            del self._tokens_by_prompt[next(iter(self._tokens_by_prompt))]


def _text(message: Message) -> str:
    if message.role != "assistant":
        return message.text
    return " ".join([without_thinking(message.text), *(as_text(call.arguments) for call in message.tool_calls)])


def _prefix_hashes(seed: int, messages: Iterable[Message]) -> list[int]:
    """For each message, a hash of the prompt up to and including it."""
    hashes = []
    for message in messages:
        parts = 0 if isinstance(message.content, str) else hash(message.__pydantic_serializer__.to_json(message))
        calls = tuple(call.id for call in message.tool_calls)
        seed = hash((seed, message.role, message.text, parts, calls, message.opaque is None))
        hashes.append(seed)
    return hashes


def _fewest_tokens(text: str, size: int, counted: int) -> int:
    """A word is at least one token. A tenth is taken off for tokenisers that join common words.

    Counting words is slow. So this gives 0 where the server has `counted` enough for any text of that `size` in bytes.
    """
    by_size = size // _BYTES_A_TOKEN
    if counted >= by_size:
        return 0
    words = len(_WORD.findall(text))
    return min(words * 9 // 10, by_size)
