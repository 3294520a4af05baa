"""Opaque provider data goes back only to where it came from: the same provider, tools and messages before it."""

from dataclasses import replace
from hashlib import blake2b

from hotplug.types.base import Json, encode
from hotplug.types.messages import ChatRequest, Message, Opaque


class _Chain:
    """A running digest of all that a provider is sent."""

    def __init__(self, component: str | None, provider: object, request: ChatRequest) -> None:
        tools = [(tool.name, tool.description, tool.parameters) for tool in request.tools]
        fingerprint = getattr(provider, "fingerprint", None)
        self._digest = blake2b(encode([component, type(provider).__qualname__, fingerprint, tools]), digest_size=16)

    def add(self, message: Message) -> str:
        """The binding that the message's opaque data must have."""
        self._digest.update(message.__pydantic_serializer__.to_json(message, exclude={"opaque"}))
        binding = self._digest.hexdigest()
        self._digest.update(b"+" if message.opaque and message.opaque.binding == binding else b"-")
        return binding


def without_foreign(component: str | None, provider: object, request: ChatRequest) -> ChatRequest:
    """The request without the opaque data that is bound to something else."""
    if not any(message.opaque for message in request.messages):
        return request
    chain, messages = _Chain(component, provider, request), []
    for message in request.messages:
        binding = chain.add(message)
        foreign = message.opaque and message.opaque.binding != binding
        messages.append(message.replace(opaque=None) if foreign else message)
    return replace(request, messages=messages)


def bound(component: str | None, provider: object, request: ChatRequest, answer: Message, data: Json) -> Message:
    """The answer to `request`, with its opaque data."""
    chain = _Chain(component, provider, request)
    for message in request.messages:
        chain.add(message)
    return answer.replace(opaque=Opaque(data=data, binding=chain.add(answer)))
