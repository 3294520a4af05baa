"""Imports are most of what a command costs. This makes them cheaper, in ways that only a program may, not a library."""

import gc
import sys
from importlib import import_module
from pkgutil import resolve_name
from types import ModuleType
from typing import Any


class _LazyModule(ModuleType):
    """Stands in for a module, and imports it when one of its attributes is first used."""

    def __getattr__(self, name: str) -> Any:
        return getattr(import_module(self.__name__), name)


def load(name: str) -> Any:
    """The object at `module:name`. What imports make lives for good, so it is never searched for cycles."""
    gc.disable()
    try:
        _import_nats()
        return resolve_name(name)
    finally:
        gc.freeze()
        gc.enable()


def _import_nats() -> None:
    """nats-py imports aiohttp, which costs more than itself does, and uses it only for a ws:// address."""
    if "aiohttp" not in sys.modules:
        sys.modules["aiohttp"] = _LazyModule("aiohttp")
        try:
            import_module("nats")
        finally:
            del sys.modules["aiohttp"]
