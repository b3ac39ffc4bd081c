"""Strict conversion of JSON values to annotated dataclasses.

Slicer's own process reads model cards, and Slicer ships no typed JSON decoder.
"""

import dataclasses
import math
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints


def from_json[T](cls: type[T], value: Any, path: str) -> T:
    """Convert a parsed JSON object to a dataclass, recursively.

    Args:
        cls: The dataclass.
        value: The JSON object.
        path: The name of `value` in error messages.

    Returns:
        An instance of `cls`.

    Raises:
        ValueError: If a field is unknown, missing or of the wrong type. The message names the field.
    """
    if not isinstance(value, dict):
        raise ValueError(f"{path} must be an object")
    hints = get_type_hints(cls)
    if unknown := sorted(value.keys() - hints.keys()):
        raise ValueError(f"{path} has the unknown field '{unknown[0]}'")
    for field in dataclasses.fields(cls):  # type: ignore[arg-type]
        if field.default is field.default_factory is dataclasses.MISSING and field.name not in value:
            raise ValueError(f"{path} lacks the field '{field.name}'")
    return cls(**{name: _convert_value(hints[name], item, f"{path}.{name}") for name, item in value.items()})


def _convert_value(cls: Any, value: Any, path: str) -> Any:
    origin, arguments = get_origin(cls), get_args(cls)
    if cls is Any:
        return value
    if origin in (Union, UnionType):  # Always `X | None`.
        return None if value is None else _convert_value(arguments[0], value, path)
    if isinstance(cls, type) and dataclasses.is_dataclass(cls):
        return from_json(cls, value, path)
    if origin is Literal:
        if value not in arguments:
            raise ValueError(f"{path} is {value!r}, not one of {', '.join(map(str, arguments))}")
        return value
    if origin is tuple and isinstance(value, list | tuple):
        item_types = arguments[:1] * len(value) if arguments[-1] is ... else arguments
        if len(item_types) != len(value):
            raise ValueError(f"{path} must have {len(item_types)} values")
        return tuple(_convert_value(item_types[i], item, f"{path}[{i}]") for i, item in enumerate(value))
    if origin is dict and isinstance(value, dict):
        return {key: _convert_value(arguments[1], item, f"{path}.{key}") for key, item in value.items()}
    if cls is float and isinstance(value, int | float) and math.isfinite(value):
        return float(value)
    if cls is not float and type(value) is cls:
        return value
    raise ValueError(f"{path} must be of type {(origin or cls).__name__}, not {value!r}")
