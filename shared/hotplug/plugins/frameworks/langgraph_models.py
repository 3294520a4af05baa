"""Follows the chat models that a graph calls, through LangChain's callbacks, for the run's events and budgets."""

import asyncio
from collections.abc import Callable, Coroutine
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Self, TypeAlias
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import LLMResult
from langchain_core.tracers.context import register_configure_hook

from hotplug.engine.code.hosted import HostedRun, ModelCall
from hotplug.plugins.frameworks.inputs import tool_call
from hotplug.plugins.frameworks.references import referred_to
from hotplug.types.messages import Completion, Usage

_HANDLER: ContextVar[BaseCallbackHandler | None] = ContextVar("model_calls", default=None)
"""Unlike the callbacks of a config, it also reaches a model that a node calls with callbacks of its own."""
register_configure_hook(_HANDLER, inheritable=False)

_News: TypeAlias = str | LLMResult | BaseException


def ask_for_usage(graph: Any) -> None:
    """Hosting makes models stream, and `ChatOpenAI` by itself asks only OpenAI for a stream's usage.

    No callback is given the model, so this changes those that the graph's code refers to.
    """
    for model in referred_to([graph.nodes], BaseChatModel, ("langchain", "langgraph")):  # type: ignore[type-abstract]
        if getattr(model, "stream_usage", False) is None:
            setattr(model, "stream_usage", True)  # noqa: B010


@dataclass
class _OpenCall:
    """One call, between the callback of its start and that of its end."""

    task: asyncio.Task[None]
    news: asyncio.Queue[_News]


class ModelCalls(BaseCallbackHandler):
    """Meters each model call in a task of its own. The callbacks of its start and its end wait for that task."""

    raise_error = True
    run_inline = True
    ignore_chain = True
    ignore_agent = True

    def __init__(self, run: HostedRun) -> None:
        self._run = run
        self._loop = asyncio.get_running_loop()
        self._calls: dict[UUID, _OpenCall] = {}
        self._closed = False

    async def __aenter__(self) -> Self:
        self._token = _HANDLER.set(self)
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        _HANDLER.reset(self._token)
        self._closed = True
        tasks = [call.task for call in self._calls.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    # LangChain's callbacks

    @property
    def ignore_llm(self) -> bool:
        return self._run.is_in_background

    ignore_chat_model = ignore_llm

    @property
    def on_chat_model_start(self) -> Callable[..., Any]:
        return self._callback(self._start)

    @property
    def on_llm_end(self) -> Callable[..., Any]:
        return self._callback(self._end)

    on_llm_error = on_llm_end

    def on_llm_new_token(self, token: Any, *, run_id: UUID, chunk: Any = None, **kwargs: Any) -> None:
        text = str(chunk.text if chunk else token)
        if text and (call := self._calls.get(run_id)):
            self._loop.call_soon_threadsafe(call.news.put_nowait, text)

    def _callback(self, handle: Callable[..., Coroutine[Any, Any, None]]) -> Callable[..., Any]:
        """`handle` must run on the run's loop. How a callback can wait for that depends on the node."""

        def in_sync_node(*args: Any, **kwargs: Any) -> None:
            asyncio.run_coroutine_threadsafe(handle(*args, **kwargs), self._loop).result()

        async def in_async_node(*args: Any, **kwargs: Any) -> None:
            if self._run.is_on_its_loop:
                await handle(*args, **kwargs)
            else:  # The node has called a model's sync method, which blocks the loop until this returns.
                asyncio.run_coroutine_threadsafe(handle(*args, **kwargs), self._loop)

        return in_async_node if self._run.is_on_its_loop else in_sync_node

    async def _start(self, serialized: Any, messages: Any, *, run_id: UUID, **kwargs: Any) -> None:
        """Returns once the limits and budgets have let the call through, and raises if they refuse it."""
        if self._closed:
            raise asyncio.CancelledError
        metadata = kwargs.get("metadata") or {}
        model = str(metadata.get("ls_model_name") or serialized.get("name"))
        if _offers_mcp_server(kwargs.get("invocation_params") or {}):
            await self._run.refuse_in_backtest("an MCP server that the provider calls")
        admitted: asyncio.Future[None] = self._loop.create_future()
        news: asyncio.Queue[_News] = asyncio.Queue()
        self._calls[run_id] = _OpenCall(asyncio.create_task(self._follow(model, messages, admitted, news)), news)
        await admitted

    async def _end(self, outcome: LLMResult | BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        """Returns once the call is charged, so that its node's step is recorded with it."""
        if call := self._calls.get(run_id):
            self._loop.call_soon(call.news.put_nowait, outcome)  # It goes behind the tokens that are on their way.
            await asyncio.wait([call.task])

    async def _follow(
        self, model: str, prompt: object, admitted: asyncio.Future[None], news: asyncio.Queue[_News]
    ) -> None:
        try:
            async with self._run.inner_model_call(model, prompt) as answer:
                admitted.set_result(None)
                latest = await news.get()
                while isinstance(latest, str):
                    answer.add(latest)
                    latest = await news.get()
                if isinstance(latest, BaseException):
                    raise latest
                _finish(answer, latest, model)
        except Exception as error:  # The model's own error reaches the node without this task.
            if not admitted.done():
                admitted.set_exception(error)
        finally:
            admitted.cancel()


def _offers_mcp_server(settings: dict[str, Any]) -> bool:
    tools = [tool for tool in settings.get("tools") or () if isinstance(tool, dict)]
    for tool in tools:
        if str(tool.get("type")).startswith("mcp") or "mcp_servers" in tool:
            return True
    return bool(settings.get("mcp_servers"))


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
