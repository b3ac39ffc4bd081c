"""Declaration of inputs and options on a request's fields, and conversion of the values that users give.

`oncoslice --help` imports this module, so it imports numerical libraries only to convert a value.
"""

import math
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import MISSING, field, replace
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any, cast

from oncoslice.core.errors import InputError
from oncoslice.core.task_spec import METADATA_KEY, Parameter, ParameterKind, get_parameters

POINT, BOX = "R,A,S", "R,A,S,W,D,H"


def declare_parameter(kind: ParameterKind, label: str, help: str, **attributes: Any) -> Any:
    """Return a dataclass field that is also an input or option of the task.

    Args:
        kind: The type of value.
        label: The caption in a form.
        help: The help text and the tooltip.
        **attributes: Other attributes of `Parameter`. `choices` may be a tuple of values. The default is
            the first choice, false for a flag, empty for a list, and otherwise `None`.
    """
    parse, convert, metavar = _KINDS[kind]
    if isinstance(choices := attributes.get("choices"), tuple):
        attributes["choices"] = {choice: choice for choice in choices}
    parameter = Parameter(kind, label, help, **{"parse": parse, "metavar": metavar, **attributes})
    if "default" not in attributes:
        default: Any = (
            False if kind == "flag" else [] if parameter.multiple else next(iter(parameter.choices), None)
        )
        parameter = replace(parameter, default=default)
    if kind == "choice":
        convert = partial(_convert_choice, parameter)
    if parameter.multiple or parameter.nargs:
        convert = partial(_convert_items, parameter, convert)
    parameter = replace(
        parameter, convert=attributes.get("convert", convert), per_case=parameter.per_case and kind != "flag"
    )
    metadata = {METADATA_KEY: parameter}
    if parameter.named and not parameter.required:
        return field(default_factory=dict, metadata=metadata)
    default = tuple(parameter.default) if parameter.multiple else parameter.inverted or parameter.default
    return field(default=MISSING if parameter.required else default, metadata=metadata)


def declare_output() -> Any:
    """Return the required field that names a request's output directory."""
    return field()


def declare_model(help: str, required: bool = False) -> Any:
    """Declare the parameter that selects a model by name, directory or zip file.

    Args:
        help: The parameter's help text.
        required: Whether the user must specify a model.

    Returns:
        The dataclass field.
    """
    return declare_parameter("model", "Model", help, required=required, per_case=False)


def declare_mapping(
    label: str,
    help: str,
    parse_items: Callable[[list[str]], Any],
    kind: ParameterKind = "text",
    **attributes: Any,
) -> Any:
    """Return a field for a mapping, which users give as a mapping or as `NAME=VALUE` items.

    Args:
        label: The caption in a form.
        help: The help text and the tooltip.
        parse_items: Parses the items, in which a list is written with commas.
        kind: The type of the values.
        **attributes: Other attributes of `Parameter`.
    """

    def format_value(value: Any) -> str:
        is_list = isinstance(value, Iterable) and not isinstance(value, str)
        return ",".join(map(str, value)) if is_list else str(value)

    def convert(value: Any) -> Any:
        if isinstance(value, Mapping):
            return parse_items([f"{name}={format_value(item)}" for name, item in value.items()])
        return parse_items([_KINDS[kind][1](item) for item in _split_items(value, kind)])

    return declare_parameter(kind, label, help, multiple=True, named=True, convert=convert, **attributes)


def declare_group(group_class: type) -> Any:
    """Declare a group of options, which users give as if they were the task's own.

    Args:
        group_class: The dataclass of options.

    Returns:
        The dataclass field, which defaults to `group_class()`.
    """
    return field(default_factory=group_class, metadata={METADATA_KEY: group_class})


def check_choices(request: object) -> None:
    """Check a dataclass's fields against their declared choices.

    Args:
        request: The dataclass instance.

    Raises:
        InputError: A value is not one of its choices.
    """
    for item in get_parameters(type(request)).values():
        value = getattr(request, item.field_name, item.default)
        if (
            item.choices
            and not (item.multiple or item.nargs)
            and value != item.default
            and value not in item.choices
        ):
            raise InputError(f"The {item.name} '{value}' is not one of {', '.join(item.choices)}.")


def parse_assignments(items: Iterable[str], option: str) -> dict[str, str]:
    """Parse `NAME=VALUE` items.

    Args:
        items: The text of each item.
        option: The option's name in error messages.

    Returns:
        The values by name.

    Raises:
        InputError: An item has another form, or repeats a name.
    """
    values: dict[str, str] = {}
    for item in items:
        name, _, value = (part.strip() for part in item.partition("="))
        if not (name and value):
            raise InputError(f"{option} takes NAME=VALUE, not '{item}'.")
        if name in values:
            raise InputError(f"{option} gives '{name}' twice.")
        values[name] = value
    return values


def parse_numbers(value: Any, count: int, expected: str) -> tuple[float, ...]:
    """Convert a value to a fixed count of finite numbers.

    Args:
        value: A sequence, or text with commas.
        count: The required number of values.
        expected: The error message.

    Returns:
        The numbers.

    Raises:
        ValueError: With the message `expected`, if `value` is not `count` finite numbers.
    """
    try:
        numbers = tuple(map(float, value.strip(" ()[]").split(",") if isinstance(value, str) else value))
    except (ValueError, TypeError):
        numbers = ()
    if len(numbers) != count or not all(map(math.isfinite, numbers)):
        raise ValueError(expected)
    return numbers


def _convert_point(value: Any) -> tuple[float, float, float]:
    right, anterior, superior = parse_numbers(value, 3, f"three numbers, {POINT}")
    return -right, -anterior, superior


def _convert_box(value: Any) -> Any:
    from oncoslice.imaging.geometry import Box

    if isinstance(value, Box):
        return value
    *center, width, depth, height = parse_numbers(value, 6, f"six numbers, {BOX}")
    if min(width, depth, height) <= 0:
        raise ValueError("a width, depth and height above zero")
    return Box(_convert_point(center), (width, depth, height))


def _convert_path(value: Any, expected: str = "a non-empty path") -> str:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value).strip():
        raise ValueError(expected)
    return str(os.fspath(value))


def _convert_image(value: Any, is_mask: bool = False) -> Any:
    if not isinstance(value, str | os.PathLike):
        import SimpleITK as sitk

        from oncoslice.imaging.segmentation import Segmentation

        if isinstance(value, (sitk.Image, Segmentation) if is_mask else sitk.Image):
            return value
    return Path(_convert_path(value, f"a path{', a Segmentation' * is_mask} or a SimpleITK image"))


def _convert_flag(value: Any) -> bool:
    if isinstance(value, Iterable) or value not in (True, False):
        raise ValueError("True or False")
    return bool(value)


def _convert_number(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise ValueError("a number")
    return value if isinstance(value, int) else float(value)


def _convert_integer(value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, Real) or value % 1 != 0:
        raise ValueError("an integer")
    return int(cast(float, value))


def _convert_text(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError("a string")
    return value


def _convert_model(value: Any) -> str | None:
    return None if value == "" else _convert_path(value, "a model's name, directory or zip file")


def _convert_choice(parameter: Parameter, value: Any) -> str:
    if not isinstance(value, str) or parameter.parse(value) not in parameter.choices:
        raise ValueError(f"one of {', '.join(parameter.choices)}")
    return str(parameter.parse(value))


def _split_items(value: Any, kind: ParameterKind) -> list[Any]:
    """Return `value` as a list. A single item stands for a list of one."""
    if isinstance(value, str) and kind in ("text", "point"):
        return [item.strip() for item in value.split(";") if item.strip()]
    if isinstance(value, str) or not isinstance(value, Iterable) or hasattr(value, "GetPixel"):
        return [value]
    items = list(value)
    return [items] if kind == "point" and items and isinstance(items[0], Real) else items


def _convert_items(parameter: Parameter, convert: Callable[[Any], Any], value: Any) -> Any:
    if parameter.named and isinstance(value, Mapping):
        return {str(name): convert(item) for name, item in value.items()}
    items = _split_items(value, parameter.kind)
    if not parameter.named:
        return tuple(map(convert, items))
    pairs = [
        item.split("=", 1)
        if isinstance(item, str) and "=" in item and not Path(item).exists()
        else ("", item)
        for item in items
    ]
    names = [name for name, _ in pairs]
    if (repeated := next((name for name in names if names.count(name) > 1), None)) is not None:
        raise InputError(
            f"The input {repeated} was given twice." if repeated else "Name each input: NAME=FILE."
        )
    return {name: convert(item) for name, item in pairs}


_KINDS: dict[ParameterKind, tuple[Callable[[str], Any], Callable[[Any], Any], str | None]] = {
    "image": (Path, _convert_image, "F"),
    "mask": (Path, partial(_convert_image, is_mask=True), "F"),
    "flag": (str, _convert_flag, None),
    "choice": (str, _convert_text, None),
    "integer": (int, _convert_integer, "N"),
    "number": (float, _convert_number, "N"),
    "text": (str, _convert_text, "NAME"),
    "path": (str, _convert_path, "DIR"),
    "model": (str, _convert_model, "M"),
    "point": (str, _convert_point, POINT),
    "box": (str, _convert_box, BOX),
}
"""The text parser, the converter and the placeholder of each kind.

Points and boxes stay text until a request is built, because a cohort stores a hash of that text.
"""
