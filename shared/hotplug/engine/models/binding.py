"""Decides which opaque provider data, such as thinking signatures, may go back in a request.

The data is stored with a binding: a digest of what it depends on. It always depends on the provider and on its own
message. Unless the provider's `survives_edits(data)` says otherwise, it also depends on the tools and on every
earlier message.
"""

from dataclasses import replace
from hashlib import blake2b

from hotplug.engine.models.tool_schemas import portable_parameters
from hotplug.types.base import Json, encode
from hotplug.types.messages import ChatRequest, Message, Opaque


class _Bindings:
    """Works out the bindings of a request's messages, which it must be given in order."""

    def __init__(self, component: str | None, provider: object, request: ChatRequest) -> None:
        identity = [component, type(provider).__qualname__, getattr(provider, "fingerprint", None)]
        tools = [(tool.name, tool.description, portable_parameters(tool.parameters)) for tool in request.tools]
        self._identity = encode(identity)
        self._conversation = blake2b(encode([*identity, tools]), digest_size=16)

    def to_provider(self, message: Message) -> str:
        """The binding of data that depends on nothing before its message."""
        return blake2b(self._identity + _content(message), digest_size=16).hexdigest()

    def to_conversation(self, message: Message) -> str:
        """Adds the next message, and gives the binding of data that depends on everything so far."""
        self._conversation.update(_content(message))
        binding = self._conversation.hexdigest()
        # Whether this message's data is sent is part of what later data depends on.
        is_sent = message.opaque is not None and message.opaque.binding == binding
        self._conversation.update(b"+" if is_sent else b"-")
        return binding


def _content(message: Message) -> bytes:
    return message.__pydantic_serializer__.to_json(message, exclude={"opaque"})


def without_foreign(component: str | None, provider: object, request: ChatRequest) -> ChatRequest:
    """The request without the opaque data that is bound to something else."""
    if not any(message.opaque for message in request.messages):
        return request
    bindings = _Bindings(component, provider, request)
    messages = []
    for message in request.messages:
        to_conversation = bindings.to_conversation(message)
        if message.opaque and message.opaque.binding not in (to_conversation, bindings.to_provider(message)):
            message = message.replace(opaque=None)
        messages.append(message)
    return replace(request, messages=messages)


def bound(component: str | None, provider: object, request: ChatRequest, answer: Message, data: Json) -> Message:
    """The answer to `request`, with its opaque data."""
    bindings = _Bindings(component, provider, request)
    survives_edits = getattr(provider, "survives_edits", None)
    if survives_edits and survives_edits(data):
        binding = bindings.to_provider(answer)
    else:
        for message in request.messages:
            bindings.to_conversation(message)
        binding = bindings.to_conversation(answer)
    return answer.replace(opaque=Opaque(data=data, binding=binding))
