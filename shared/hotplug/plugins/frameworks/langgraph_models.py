"""Follows the chat models that a graph calls, through LangChain's callbacks, for the run's events and budgets."""

import asyncio
from concurrent.futures import Future
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Self
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage
from langchain_core.outputs import LLMResult
from langchain_core.tracers.context import register_configure_hook

from hotplug.engine.code.hosted import HostedRun, ModelCall
from hotplug.plugins.frameworks.inputs import tool_call
from hotplug.types.messages import Completion, Usage

# Unlike the callbacks of a config, these also reach a model that a node calls with callbacks of its own.
_EDGES: ContextVar[BaseCallbackHandler | None] = ContextVar("model_edges", default=None)
_TOKENS: ContextVar[BaseCallbackHandler | None] = ContextVar("model_tokens", default=None)
register_configure_hook(_EDGES, inheritable=False)
register_configure_hook(_TOKENS, inheritable=False)


@dataclass
class _OpenCall:
    """One call, between the callback of its start and that of its end."""

    admitted: Future[None] = field(default_factory=Future)
    """Done once the limits and budgets have let the call through, or have refused it."""
    news: asyncio.Queue[str | LLMResult | BaseException] = field(default_factory=asyncio.Queue)
    task: asyncio.Task[None] | None = None


class ModelCalls:
    """Meters each model call in a task of its own. Callbacks may come from any thread, since nodes may be sync."""

    def __init__(self, run: HostedRun) -> None:
        self._run = run
        self._loop = asyncio.get_running_loop()
        self._calls: dict[UUID, _OpenCall] = {}
        self._closed = False

    async def __aenter__(self) -> Self:
        self._outer_handlers = _EDGES.set(_Edges(self)), _TOKENS.set(_Tokens(self))
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        for token in self._outer_handlers:
            token.var.reset(token)
        self._closed = True
        tasks = [call.task for call in self._calls.values() if call.task]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def start(self, call_id: UUID, model: str, prompt: object, settings: dict[str, Any]) -> None:
        call = self._calls[call_id] = _OpenCall()

        def begin() -> None:
            if self._closed:
                call.admitted.cancel()
            else:
                call.task = asyncio.create_task(self._follow(call, model, prompt, settings))

        self._loop.call_soon_threadsafe(begin)
        if self._may_block:
            call.admitted.result()

    def tell(self, call_id: UUID, news: str | LLMResult | BaseException) -> None:
        if call := self._calls.get(call_id):
            self._loop.call_soon_threadsafe(call.news.put_nowait, news)

    def end(self, call_id: UUID, outcome: LLMResult | BaseException) -> None:
        """Waits until the call is charged, so that its node's step is recorded with it."""
        self.tell(call_id, outcome)
        call = self._calls.get(call_id)
        if call and call.task and self._may_block:
            asyncio.run_coroutine_threadsafe(asyncio.wait([call.task]), self._loop).result()

    @property
    def _may_block(self) -> bool:
        """Not where an async node calls a model's sync method."""
        return not self._run.is_on_its_loop

    async def _follow(self, call: _OpenCall, model: str, prompt: object, settings: dict[str, Any]) -> None:
        try:
            if _offers_mcp_server(settings):
                await self._run.refuse_in_backtest("an MCP server that the provider calls")
            async with self._run.inner_model_call(model, prompt) as answer:
                call.admitted.set_result(None)
                while isinstance(news := await call.news.get(), str):
                    answer.add(news)
                if isinstance(news, BaseException):
                    raise news
                _finish(answer, news, model)
        except Exception as error:  # The model's own error reaches the node without this task.
            if not call.admitted.done():
                call.admitted.set_exception(error)
        finally:
            call.admitted.cancel()


class _Edges(BaseCallbackHandler):
    """LangChain calls these in a thread, where they may wait."""

    raise_error = True
    ignore_chain = True
    ignore_agent = True

    def __init__(self, calls: ModelCalls) -> None:
        self._calls = calls

    def on_chat_model_start(self, serialized: Any, messages: Any, *, run_id: UUID, **kwargs: Any) -> None:
        model = (kwargs.get("metadata") or {}).get("ls_model_name") or serialized.get("name")
        self._calls.start(run_id, str(model), messages, kwargs.get("invocation_params") or {})

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **kwargs: Any) -> None:
        self._calls.end(run_id, response)

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        self._calls.end(run_id, error)


class _Tokens(BaseCallbackHandler):
    run_inline = True
    ignore_chain = True
    ignore_agent = True

    def __init__(self, calls: ModelCalls) -> None:
        self._calls = calls

    def on_chat_model_start(self, *args: Any, **kwargs: Any) -> None:
        """Without this, LangChain would render the messages as text for `on_llm_start`."""

    def on_llm_new_token(self, token: Any, *, run_id: UUID, chunk: Any = None, **kwargs: Any) -> None:
        self._calls.tell(run_id, str(chunk.text if chunk else token))


def _offers_mcp_server(settings: dict[str, Any]) -> bool:
    tools = [tool for tool in settings.get("tools") or () if isinstance(tool, dict)]
    has_mcp_tool = any(str(tool.get("type")).startswith("mcp") or "mcp_servers" in tool for tool in tools)
    return has_mcp_tool or bool(settings.get("mcp_servers"))


def _finish(answer: ModelCall, result: LLMResult, model: str) -> None:
    message = getattr(result.generations[0][0], "message", None) or AIMessage("")
    counts = message.usage_metadata or {}
    details = counts.get("input_token_details", {})
    usage = Usage(
        input_tokens=counts.get("input_tokens", 0),
        output_tokens=counts.get("output_tokens", 0),
        cached_tokens=details.get("cache_read") or 0,
        cache_write_tokens=details.get("cache_creation") or 0,
    )
    calls = [tool_call(each["id"], each["name"], each["args"]) for each in message.tool_calls]
    answer.finish(str(message.text), calls, Completion(usage=usage, model=model))
