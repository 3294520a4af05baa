"""Turns what users' code returns into plain JSON values."""

import dataclasses
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from msgspec import Struct, to_builtins
from pydantic_core import to_jsonable_python

from hotplug.types.base import Json

_PLAIN_SCALARS = (int, float, bool, type(None))


def jsonable(value: object) -> Json:
    """`value` as `encode` can write it. Raises `ValueError` for what JSON cannot hold.

    numpy and pandas values become numbers, lists and objects, and half of a surrogate pair becomes U+FFFD.
    """
    try:
        return _convert(value)
    except RecursionError:
        raise ValueError("it contains itself, or nests too deeply") from None


def _convert(value: Any) -> Json:
    kind = type(value)
    if kind in _PLAIN_SCALARS:
        return value
    if kind is str:
        return value if value.isascii() else value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if kind is dict:
        return {_convert_key(key): _convert(item) for key, item in value.items()}
    if kind is list:
        return [_convert(item) for item in value]
    return _convert(_simplify(value))


def _convert_key(key: object) -> object:
    if isinstance(key, tuple):
        return tuple(map(_convert_key, key))
    converted = _convert(key)
    return str(key) if isinstance(converted, dict | list) else converted


def _simplify(value: Any) -> Any:
    """One step towards JSON. The parts of what it returns may need further steps."""
    if isinstance(value, str):  # A subclass, as HTML parsers give. Its own `__str__` may say something else.
        return str.__str__(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, list | tuple | set | frozenset | Iterator):
        return list(value)
    if _is_from_array_library(value):
        return _simplify_array_value(value)
    if dataclasses.is_dataclass(type(value)) and not hasattr(value, "__pydantic_serializer__"):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return to_jsonable_python(value, inf_nan_mode="null", fallback=_unknown_to_pydantic)


def _unknown_to_pydantic(value: object) -> Json:
    if isinstance(value, Struct):
        return to_builtins(value)
    if _is_from_array_library(value):
        return _convert(value)
    raise ValueError(f"JSON cannot hold a value of type {type(value).__name__}")


def _is_from_array_library(value: object) -> bool:
    """Goes by the names of modules, so that neither library has to be imported."""
    return any(base.__module__.partition(".")[0] in ("numpy", "pandas") for base in type(value).__mro__)


def _simplify_array_value(value: Any) -> Any:
    numpy = sys.modules["numpy"]
    pandas = sys.modules.get("pandas")
    if isinstance(value, numpy.ndarray | numpy.generic):
        return _simplify_numpy(value)
    if pandas is None:
        raise ValueError(f"JSON cannot hold a value of type {type(value).__name__}")
    if isinstance(value, pandas.DataFrame):
        return _rows(value)
    if isinstance(value, pandas.Series):
        return _simplify_series(value)
    if value is pandas.NA or value is pandas.NaT:
        return None
    if isinstance(value, pandas.Timestamp | pandas.Timedelta):
        return to_jsonable_python(value)
    if isinstance(value, pandas.Period | pandas.Interval | numpy.dtype | pandas.api.extensions.ExtensionDtype):
        return str(value)
    if isinstance(value, pandas.Index | pandas.api.extensions.ExtensionArray):
        return value.tolist()
    raise ValueError(f"JSON cannot hold a value of type {type(value).__name__}")


def _simplify_numpy(value: Any) -> Any:
    if value.dtype.name in ("datetime64[ns]", "timedelta64[ns]"):  # `tolist` would give bare counts of nanoseconds.
        value = value.astype(value.dtype.name.replace("[ns]", "[us]"))
    elif value.dtype.kind == "f" and value.dtype.name != "float64":  # By way of text, so that 0.1 stays 0.1.
        value = value.astype(str).astype(float)
    return value.tolist()


def _simplify_series(series: Any) -> Any:
    if not _has_labels(series):
        return series.tolist()
    return series.to_dict() if series.index.is_unique else _rows(series.to_frame())


def _rows(frame: Any) -> Any:
    """An object for each row. Labels, such as the keys of a `groupby`, become columns."""
    if _has_labels(frame):
        frame = frame.reset_index(allow_duplicates=True)
    if not frame.columns.is_unique:
        raise ValueError("two columns of a DataFrame, or a column and its index, have the same name")
    return frame.to_dict("records")


def _has_labels(table: Any) -> bool:
    """Whether the index says more than each row's position."""
    return table.index.name is not None or table.index.tolist() != list(range(len(table)))
