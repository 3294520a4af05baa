"""A chat provider's gate, and what each call costs of its rate limit."""

from hashlib import blake2b

from hotplug.extensions.protocols import ChatProvider
from hotplug.types.base import as_text, encode
from hotplug.types.gates import Gate
from hotplug.types.ids import name_of
from hotplug.types.messages import ChatRequest, Usage
from hotplug.types.specs import RateLimit

BYTES_A_TOKEN = 4
FIRST_ALLOWANCE = 256
"""The tokens that a call is expected to use beyond the text of its request, until some calls have been seen."""
LEARNING_RATE = 0.2
SHARE_OF_LIMIT = 0.99
"""The rest is room for a burst, so that no minute is over the limit however the provider counts."""


class ProviderGate:
    """Turns a provider's `rate_limit` and `max_concurrency` into the terms of a gate."""

    def __init__(self, component: str, provider: ChatProvider) -> None:
        # A swap to another server or model must not inherit the old one's outage.
        address = as_text([str(getattr(provider, name, None)) for name in ("base_url", "model")])
        self._name = f"{name_of(component)}@{blake2b(address.encode(), digest_size=4).hexdigest()}"
        self._places = getattr(provider, "max_concurrency", None) or None
        self._limit = RateLimit.model_validate(getattr(provider, "rate_limit", None) or {})
        self._allowance: float = FIRST_ALLOWANCE
        """The recent average of what calls used beyond their text: the answer, thinking, pictures and so on."""

    def prompt_tokens(self, request: ChatRequest) -> float:
        """A rough count of the request's text, or 0 if tokens are not limited."""
        return 0 if self._limit.tokens is None else rough_tokens(request)

    def gate(self, prompt_tokens: float) -> Gate:
        """With the estimated cost of a call."""
        return Gate(self._name, self._places, self._cost(prompt_tokens + self._allowance))

    def extra_cost(self, gate: Gate, prompt_tokens: float, usage: Usage) -> float:
        """What a call cost beyond its estimate. One that reports no usage is charged the estimate."""
        tokens = usage.input_tokens + usage.output_tokens
        if self._limit.tokens is None or not tokens:
            return 0
        self._allowance += LEARNING_RATE * (max(tokens - prompt_tokens, 1) - self._allowance)
        return self._cost(tokens) - gate.cost

    def _cost(self, tokens: float) -> float:
        """In seconds, of whichever limit the call uses more of."""
        by_requests = 1 / self._limit.requests if self._limit.requests else 0
        by_tokens = tokens / self._limit.tokens if self._limit.tokens else 0
        return max(by_requests, by_tokens) * 60 / SHARE_OF_LIMIT


def rough_tokens(request: ChatRequest) -> float:
    """Guessed from the size of the request's text."""
    size = sum(len(message.text.encode()) for message in request.messages)
    size += sum(len(encode(call.arguments)) for message in request.messages for call in message.tool_calls)
    size += sum(len(tool.description) + len(encode(tool.parameters)) for tool in request.tools)
    return size / BYTES_A_TOKEN
