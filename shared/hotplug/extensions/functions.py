"""Plain functions as components: a tool's signature is its schema, and its docstring its description."""

import asyncio
import contextvars
import inspect
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Annotated, Any, get_args, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, TypeAdapter, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema

from hotplug.extensions.context import AgentContext, Context
from hotplug.extensions.wrappers import Wrapper, unwrapped
from hotplug.types.base import Json
from hotplug.types.errors import InvalidArguments, InvalidSchema, describe
from hotplug.types.messages import ToolDescriptor
from hotplug.types.parsing import summary

_THREADS = ThreadPoolExecutor(max_workers=1024, thread_name_prefix="hotplug-sync")
"""Threads start only as they are needed. The loop's own pool has a handful, and slow tools would starve it."""


async def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Awaits an async function, and runs any other in a thread."""
    return await awaitable(function)(*args, **kwargs)


def awaitable(function: Callable[..., Any]) -> Callable[..., Awaitable[Any]]:
    if inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__):
        return function
    return partial(_threaded, function)


async def _threaded(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    work = partial(contextvars.copy_context().run, _in_thread, partial(function, *args, **kwargs))
    result = await asyncio.get_running_loop().run_in_executor(_THREADS, work)
    return await result if inspect.isawaitable(result) else result


def _in_thread(work: Callable[[], Any]) -> Any:
    try:
        return work()
    except StopIteration as error:  # A future cannot carry this one, and its waiter would hang.
        raise RuntimeError("the function raised StopIteration") from error


class _Untitled(GenerateJsonSchema):
    """Titles only repeat the names, at a cost in tokens."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class FunctionTool(Wrapper):
    """`options` are fields of `ToolDescriptor`, such as `idempotent=True`."""

    def __init__(self, function: Callable[..., Any], name: str | None = None, **options: Json) -> None:
        self.inner = function
        self._call = awaitable(function)
        self._fixed = function.keywords if isinstance(function, partial) else {}
        """Set by the entry's `options`, and so out of the model's reach."""
        self._context_parameters: list[str] = []
        name = name or getattr(unwrapped(function), "__name__", "tool")
        try:
            hints = _hints(function)
            self._arguments = self._arguments_model(hints)
            parameters = self._arguments.model_json_schema(schema_generator=_Untitled)
        except (PydanticUserError, NameError, AttributeError, TypeError, ValueError) as error:
            cause = describe(error).splitlines()[0]
            raise InvalidSchema(
                f"The signature of {name} gives no JSON Schema ({cause}). "
                "Annotate its parameters with JSON types, dataclasses or pydantic models."
            ) from None
        del parameters["title"]
        described = {
            "description": docstring(function),
            "returns": _schema_of(hints.get("return")),
        }
        self.descriptor = ToolDescriptor.model_validate({"name": name, "parameters": parameters} | described | options)

    def _arguments_model(self, hints: dict[str, Any]) -> type[BaseModel]:
        fields: dict[str, Any] = {}
        open_ended = False
        for name, parameter in inspect.signature(self.inner).parameters.items():
            hint = hints.get(name, Any)
            if name in self._fixed:
                continue
            if any(option in (Context, AgentContext) for option in (hint, *get_args(hint))):
                self._context_parameters.append(name)
            elif parameter.kind is parameter.VAR_KEYWORD:
                open_ended = True
            elif parameter.kind in (parameter.VAR_POSITIONAL, parameter.POSITIONAL_ONLY):
                raise TypeError(f"{name} cannot be passed by name")
            else:
                # Aliased, since a parameter may have a name that pydantic keeps for itself, such as `schema`.
                default = ... if parameter.default is parameter.empty else parameter.default
                fields[f"argument_{name}"] = (Annotated[hint, Field(alias=name, **_note_in(hint))], default)
        return create_model("Arguments", __config__=ConfigDict(extra="allow" if open_ended else "forbid"), **fields)

    def with_arguments(self, arguments: Json) -> Callable[[Context], Awaitable[Json]]:
        try:
            parsed = self._arguments.model_validate(arguments)
        except ValidationError as error:
            raise InvalidArguments(f"Invalid arguments. {summary(self._arguments, error)}") from None
        values = {name.removeprefix("argument_"): value for name, value in parsed.__dict__.items()}
        if extra := parsed.model_extra:
            values = {name: value for name, value in extra.items() if name not in self._fixed} | values
        return lambda ctx: self._call(**(values | dict.fromkeys(self._context_parameters, ctx)))

    async def call(self, arguments: dict[str, Json], ctx: Context) -> Json:
        return await self.with_arguments(arguments)(ctx)


def docstring(function: object) -> str:
    return inspect.getdoc(unwrapped(function)) or ""


def _hints(function: Callable[..., Any]) -> dict[str, Any]:
    function = unwrapped(function)
    return get_type_hints(function if inspect.isroutine(function) else type(function).__call__, include_extras=True)


def _note_in(hint: Any) -> dict[str, Any]:
    """`Annotated[int, "The order's number."]` describes the parameter."""
    notes = [note for note in getattr(hint, "__metadata__", ()) if isinstance(note, str)]
    return {"description": " ".join(notes)} if notes else {}


def _schema_of(hint: Any) -> dict[str, Json] | None:
    try:
        return TypeAdapter(hint).json_schema(schema_generator=_Untitled, mode="serialization") if hint else None
    except PydanticUserError:
        return None
