"""The outputs of a pydantic-ai agent that run the app's code: output functions, and `Choices` with callable values."""

import inspect
from types import UnionType
from typing import Union, get_args, get_origin

from pydantic import PydanticUserError, TypeAdapter
from pydantic_ai.exceptions import UserError
from pydantic_ai.output import NativeOutput, OutputContext, PromptedOutput, TextOutput, ToolOutput

UNNAMED = "final_result"
"""Stands for an action where pydantic-ai does not say which of several outputs it has."""


class OutputActions:
    """Knows the tool name under which each such output is a step."""

    def __init__(self, output_type: object) -> None:
        self.names = _action_names(output_type)

    def name_of(self, context: OutputContext) -> str | None:
        """None for an output that runs nothing."""
        if context.has_function:
            return context.function_name or UNNAMED
        if context.output_type is None:
            return UNNAMED if context.object_def and UNNAMED in self.names else None
        name = getattr(context.output_type, "__name__", None)
        return name if name in self.names else None


def _action_names(output: object) -> set[str]:
    match output:
        case NativeOutput(outputs=inner) | PromptedOutput(outputs=inner):
            names = _action_names(inner)
            return {UNNAMED} if names and len(_alternatives(inner)) > 1 else names
        case ToolOutput(output=inner) | TextOutput(output_function=inner):
            return _action_names(inner)
    if inspect.isroutine(output) or (isinstance(output, type) and _is_choices_with_actions(output)):
        return {output.__name__}
    return {name for each in _alternatives(output) for name in _action_names(each)}


def _alternatives(output: object) -> tuple[object, ...]:
    if isinstance(output, list | tuple):
        return tuple(output)
    return get_args(output) if get_origin(output) in (Union, UnionType) else ()


def _is_choices_with_actions(output: type) -> bool:
    """pydantic-ai refuses such a set anywhere but as an output, which is its one public mark."""
    try:
        TypeAdapter(output)
    except UserError:
        return True
    except PydanticUserError:
        return False
    return False
