"""Reading of MONAI configurations as data. Unsupported content raises `ValueError`, which names it."""

import re
from collections.abc import Collection
from typing import Any

Json = dict[str, Any]

REQUIRED = object()
"""The default of an argument that a component must state."""
_REFERENCE = re.compile(r"@([\w#:]+)|\$@([\w#:]+)(?:\.to\(@device\))?")
_METADATA_KEYS = ("_target_", "_desc_", "_disabled_")


def resolve_value(config: Json, value: Any) -> Any:
    """Replace references such as "@patch_size" by their values, also within lists.

    Args:
        config: The whole configuration.
        value: A part of it.

    Returns:
        The value. A dictionary is returned as it is, so that only the entries that are used must be literal.

    Raises:
        ValueError: If `value` is a Python expression or a macro.
    """
    if isinstance(value, list | tuple):
        return [resolve_value(config, item) for item in value]
    if not isinstance(value, str) or not value.startswith(("@", "$", "%")):
        return value
    if not (match := _REFERENCE.fullmatch(value)):
        raise ValueError(f"its expression '{value[:120]}' is not supported, and is never evaluated")
    target: Any = config
    for key in re.split("#|::", match[1] or match[2]):
        target = target[int(key) if isinstance(target, list) else key]
    return resolve_value(config, target)


class Component:
    """A `_target_` entry of a configuration. Its name is never imported.

    Args:
        config: The whole configuration.
        entry: The entry, or a reference to it.

    Attributes:
        name: The class name, without its module if that is MONAI's.
        arguments: The unresolved arguments.
    """

    def __init__(self, config: Json, entry: Any) -> None:
        self._config, entry = config, resolve_value(config, entry)
        self.name = re.sub(r"^monai\.(\w+\.)*", "", entry["_target_"])
        self.arguments = {key: value for key, value in entry.items() if key not in _METADATA_KEYS}
        self.is_disabled = str(resolve_value(config, entry.get("_disabled_"))).lower() == "true"

    def read_arguments(
        self, ignored: Collection[str] = (), fixed: Json | None = None, **defaults: Any
    ) -> Json:
        """Resolve the arguments that affect the result, and reject all that are not listed.

        Args:
            ignored: The arguments that have no effect on the result.
            fixed: The arguments that are supported at one value only.
            **defaults: The arguments to return, with MONAI's defaults or `REQUIRED`.

        Returns:
            The value of each key of `defaults`.

        Raises:
            ValueError: If an argument is unknown, missing, unsupported or an expression.
        """
        values, fixed = dict(defaults), fixed or {}
        for key in (key for key in self.arguments if key not in ignored):
            values[key] = resolve_value(self._config, self.arguments[key])
            if key not in defaults and (key not in fixed or values[key] != fixed[key]):
                raise ValueError(f"its setting {key}={values[key]} of {self.name} is not supported")
        if missing := [key for key in defaults if values[key] is REQUIRED]:
            raise ValueError(f"its {self.name} lacks {missing[0]}")
        return {key: values[key] for key in defaults}

    def list_transforms(self) -> list["Component"]:
        """Return the enabled transforms of a `Compose`, flattened, or else this transform."""
        if self.is_disabled or self.name != "Compose":
            return [] if self.is_disabled else [self]
        entries = self.read_arguments(transforms=REQUIRED)["transforms"]
        return [step for entry in entries for step in Component(self._config, entry).list_transforms()]
