"""One model call as a step: through the middleware, to the router."""

import asyncio
from collections.abc import Awaitable, Sequence
from dataclasses import replace

from hotplug.engine.ctx.context import RunContext, through
from hotplug.engine.models.router import Router
from hotplug.engine.scope import Scope
from hotplug.extensions.protocols import Call, Middleware
from hotplug.types.base import Json, as_text
from hotplug.types.errors import TypeMismatch
from hotplug.types.ids import name_of
from hotplug.types.messages import ChatRequest, Message, Reply


async def call_model(
    scope: Scope, request: ChatRequest, fallbacks: Sequence[str] = (), middleware: Sequence[Middleware] = ()
) -> Reply:
    """`scope` is the call's own, and its component the chat provider. `fallbacks` are component ids."""
    router = Router(scope)
    provider = scope.component or ""

    def routed() -> Awaitable[Reply]:
        return router.route((provider, *fallbacks), _with_schema(request))

    async def wrapped() -> Reply:
        one_at_a_time = asyncio.Lock()

        async def proceed(call: Call) -> Reply:
            chosen = scope.resolve(f"chat_provider:{call.name}")
            async with one_at_a_time:
                return await router.route((chosen, *fallbacks), _with_schema(call.input))

        result = await through(middleware, Call("model", name_of(provider), request, RunContext(scope)), proceed)
        return router.substitute(request, _as_reply(result))

    return await scope.step(wrapped if middleware else routed, router.close, Reply.model_validate)


def _with_schema(request: ChatRequest) -> ChatRequest:
    """Every model can be told the schema, though only some servers can enforce one."""
    if request.output_schema is None:
        return request
    rule = f"Give your final answer as JSON alone, to fit this JSON Schema:\n{as_text(request.output_schema)}"
    messages = list(request.messages)
    if messages and messages[0].role == "system":
        rule = f"{messages.pop(0).text}\n\n{rule}"
    return replace(request, messages=[Message(role="system", content=rule), *messages])


def _as_reply(result: Json) -> Reply:
    if isinstance(result, str):
        result = Message(role="assistant", content=result)
    if isinstance(result, Message):
        result = Reply(message=result)
    if not isinstance(result, Reply):
        raise TypeMismatch(
            f"Middleware gave a {type(result).__name__} for a model call. "
            "Return what `await proceed(call)` gives, a Message, or text."
        )
    return result
