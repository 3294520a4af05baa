"""Evaluates a function's annotations, including those whose names are imported only under `TYPE_CHECKING`."""

import ast
import inspect
import sys
from types import SimpleNamespace
from typing import Any, get_type_hints

from hotplug.extensions.context import AgentContext, Context
from hotplug.extensions.wrappers import unwrapped

_OUR_NAMES = {"Context": Context, "AgentContext": AgentContext}
"""What these names are taken to mean where the source shows no import, as in a notebook."""


class Annotations:
    """Evaluates one annotation at a time, so that one which nobody needs cannot fail the others."""

    def __init__(self, function: object) -> None:
        self._definition = _definition(function)
        module = sys.modules.get(self._definition.__module__)
        self._globals: dict[str, Any] = getattr(self._definition, "__globals__", vars(module) if module else {})
        self._imported: dict[str, Any] = {}

    def evaluate(self, annotation: object) -> Any:
        """The type that an annotation stands for. Raises `NameError` if it has a name that is not defined."""
        if annotation is inspect.Parameter.empty:
            return Any
        holder = SimpleNamespace(__annotations__={"value": annotation})
        return get_type_hints(holder, self._globals, self._imported, include_extras=True)["value"]

    def evaluate_with_imports(self, annotation: object) -> Any:
        """Like `evaluate`, but runs the import of each name that only type checkers were meant to see."""
        while True:
            try:
                return self.evaluate(annotation)
            except NameError as error:
                if not error.name or error.name in self._imported:
                    raise
                self._import(error.name)

    def _import(self, name: str) -> None:
        if statement := _import_of(name, self._definition):
            code = compile(ast.Module([statement], type_ignores=[]), "<annotations>", "exec")
            exec(code, self._globals, self._imported)
        elif name in _OUR_NAMES:
            self._imported[name] = _OUR_NAMES[name]
        else:
            raise NameError(f"{name} is not defined in the function's module")


def _definition(function: object) -> Any:
    """The function whose `def` has the annotations: below any decorators, or the `__call__` of an object."""
    inner = inspect.unwrap(unwrapped(function))
    if inner is not function:
        return _definition(inner)
    if inspect.isroutine(inner) or inspect.isclass(inner):
        return inner
    return inspect.unwrap(type(inner).__call__)


def _import_of(name: str, definition: Any) -> ast.stmt | None:
    """The statement in the definition's file that imports `name`, cut down to that name alone."""
    try:
        lines, _ = inspect.findsource(definition)
    except (OSError, TypeError):
        return None
    for node in ast.walk(ast.parse("".join(lines))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            node.names = [alias for alias in node.names if (alias.asname or alias.name.partition(".")[0]) == name]
            if node.names:
                return node
    return None
