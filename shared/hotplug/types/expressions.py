"""Templates: JSON in which a text that starts with `=` is a JMESPath expression. `==` starts a text with one `=`."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any, TypeGuard

import jmespath
from jmespath.exceptions import JMESPathError, JMESPathTypeError
from jmespath.functions import Functions
from jmespath.parser import ParsedResult
from jmespath.visitor import TreeInterpreter

from hotplug.types.base import Json
from hotplug.types.errors import ExpressionError, suggest
from hotplug.types.parsing import KeyPath

Syntax = Mapping[str, Any]
"""A node of jmespath's syntax tree."""

EVERYTHING = "@"
"""Stands among an expression's names when it reads all that is in scope, as `@` and `*` do."""

_INTERPRETER = TreeInterpreter()
"""`search` would make a new one each time, which costs more than most expressions do."""
_CHAINS = ("subexpression", "index_expression", "pipe", "projection", "filter_projection", "value_projection")
"""Their first child reads the scope, and the others read what it gives."""


def is_expression(value: Json) -> TypeGuard[str]:
    return isinstance(value, str) and value.startswith("=") and not value.startswith("==")


def expressions(template: Json, path: KeyPath = ()) -> Iterator[tuple[KeyPath, str]]:
    """Each expression in a template, with the path to it."""
    if is_expression(template):
        yield path, template
    elif isinstance(template, dict | list):
        items = template.items() if isinstance(template, dict) else enumerate(template)
        for key, item in items:
            yield from expressions(item, (*path, key))


def render(template: Json, scope: Mapping[str, Json]) -> Json:
    if isinstance(template, dict):
        return {key: render(item, scope) for key, item in template.items()}
    if isinstance(template, list):
        return [render(item, scope) for item in template]
    if is_expression(template):
        return _evaluate(template, scope)
    return template.removeprefix("=") if isinstance(template, str) else template


def holds(condition: Json, scope: Mapping[str, Json]) -> bool:
    """By JMESPath's rule: all is true but false, null, and an empty text, list or object."""
    value = render(condition, scope)
    return value is not False and value not in (None, "", [], {})


def _evaluate(expression: str, scope: Mapping[str, Json]) -> Json:
    try:
        return _INTERPRETER.visit(_compiled(expression).parsed, scope)
    except JMESPathTypeError as error:  # Its own message holds the value, which may be large or private.
        wanted = " or ".join(error.expected_types)
        raise ExpressionError(
            f"In {expression}, {error.function_name}() takes {wanted} but was given {error.actual_type}."
        ) from None
    except (ArithmeticError, TypeError, ValueError) as error:
        raise ExpressionError(f"{expression} cannot be evaluated: {error}.") from None


@lru_cache(maxsize=4096)
def _compiled(expression: str) -> ParsedResult:
    try:
        parsed = jmespath.compile(expression[1:])
        _check_functions(parsed.parsed)
    except (JMESPathError, RecursionError) as error:
        cause = str(error).splitlines()[0].removesuffix(":").removesuffix(", for expression").removesuffix(".")
        raise ExpressionError(
            f"{expression[:200]} is not valid JMESPath ({cause}). A number is written `3`, a text 'so', and a name "
            'with a hyphen "so-and-so". For a plain text that starts with =, write ==.'
        ) from None
    return parsed


def _check_functions(syntax: Syntax) -> None:
    """The library would find these mistakes only when it evaluates the call."""
    if syntax["type"] == "function_expression":
        name = syntax["value"]
        given = len(syntax["children"])
        known = Functions.FUNCTION_TABLE
        if name not in known:
            raise ExpressionError(f"JMESPath has no function {name}(). {suggest(name, known)}")
        wanted = known[name]["signature"]
        if given < len(wanted) or (given > len(wanted) and not wanted[-1].get("variadic")):
            raise ExpressionError(f"{name}() is given {given} arguments, and takes {len(wanted)}.")
    for child in _children(syntax):
        _check_functions(child)


def _children(syntax: Syntax) -> list[Syntax]:
    return [child for child in syntax["children"] if isinstance(child, dict)]


def names(expression: str) -> list[str]:
    """The names that an expression reads from its scope. Raises `ExpressionError` if it is malformed."""
    return list(dict.fromkeys(_names(_compiled(expression).parsed)))


def _names(syntax: Syntax) -> Iterator[str]:
    if syntax["type"] == "field":
        yield syntax["value"]
    elif syntax["type"] in ("current", "identity"):
        yield EVERYTHING
    elif syntax["type"] in _CHAINS:
        yield from _names(syntax["children"][0])
    elif syntax["type"] != "expref":
        for child in _children(syntax):
            yield from _names(child)


def plain_path(expression: str) -> KeyPath | None:
    """The keys of an expression such as `=plan.queries[0]`; None for one that computes anything."""
    return _plain_path(_compiled(expression).parsed)


def _plain_path(syntax: Syntax) -> KeyPath | None:
    if syntax["type"] in ("field", "index"):
        return (syntax["value"],)
    if syntax["type"] not in ("subexpression", "index_expression"):
        return None
    parts = [_plain_path(child) for child in syntax["children"]]
    if not all(parts):
        return None
    return tuple(key for part in parts for key in part or ())
