"""Finds the agents or the models that an app's own code refers to, where the framework keeps no list of them."""

import inspect
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, TypeVar

T = TypeVar("T")

_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
MAX_ITEMS = 1000
"""A longer list or dict is taken for data, and is not looked into."""


def referred_to(start: Iterable[object], kind: type[T], libraries: tuple[str, ...] = ()) -> list[T]:
    """Each `kind` that is in `start`, or that the app's functions and objects there lead to. It runs none of them.

    It also looks into the modules whose names start with one of `libraries`. The order is the same in every process.
    """
    found: list[T] = []
    seen: dict[int, object] = {}
    pending: list[Any] = list(start)
    while pending:
        value = pending.pop()
        if id(value) in seen:
            continue
        seen[id(value)] = value
        if issubclass(type(value), kind):
            found.append(value)
        else:
            pending += _parts_of(value, libraries)
    return found


def _parts_of(value: Any, libraries: tuple[str, ...]) -> Iterable[Any]:
    if type(value) in (dict, list, tuple):
        items = value.values() if isinstance(value, dict) else value
        return items if len(items) <= MAX_ITEMS else ()
    if type(value) is partial:
        return [value.func, value.args, value.keywords]
    if type(value) is MethodType:
        return [value.__func__, value.__self__]
    if type(value) is FunctionType:
        if str(value.__module__).startswith(libraries) or _is_the_apps(value.__code__.co_filename):
            return _used_by(value)
        return [getattr(value, "__wrapped__", None)]
    cls = value if type(value) is type else type(value)
    module = str(cls.__module__)
    if module.startswith(libraries) or _is_the_apps(getattr(sys.modules.get(module), "__file__", None)):
        return [cls, *getattr(value, "__dict__", {}).values()]
    return ()


def _used_by(function: FunctionType) -> Iterator[object]:
    """The variables around a function that it uses, and the names that it takes from modules among them."""
    names = dict.fromkeys(_names_in(function.__code__))
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # The variable has no value yet.
            continue
    for name in names:
        value = function.__globals__.get(name)
        if type(value) is ModuleType:
            yield from (vars(value).get(attribute) for attribute in names)
        else:
            yield value


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _names_in(inner)


def _is_the_apps(file: str | None) -> bool:
    return file is not None and "site-packages" not in file and not file.startswith(_STANDARD_LIBRARY)
