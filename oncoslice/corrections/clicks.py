"""Clicks, and the options that give them. `oncoslice --help` imports this module."""

from dataclasses import dataclass
from typing import Any

from oncoslice.core.errors import InputError
from oncoslice.parameters import declare_parameter
from oncoslice.results import CompactRepr

ADD, REMOVE = "add", "remove"
CLICKS_KEY = "corrections"
"""The key in a result's settings of the clicks that corrected it."""
CLICK_PARAMETERS = ("add_point", "remove_point", "point_order")


@dataclass(frozen=True)
class Click:
    """A statement that `point`, in LPS, is or is not in a structure."""

    point: tuple[float, ...]
    is_add: bool
    structure: str = ""
    """Identifies the structure, if the task has several that a click may correct."""

    def __str__(self) -> str:
        coordinates = ",".join(f"{value:.1f}" for value in self.to_json()["point_ras"])
        return f"The {ADD if self.is_add else REMOVE} point R,A,S = {coordinates}"

    def to_json(self) -> dict[str, Any]:
        """Return the click as a report stores it."""
        ras = [round(sign * value, 2) + 0.0 for sign, value in zip((-1, -1, 1), self.point, strict=True)]
        entry = {"action": ADD if self.is_add else REMOVE, "point_ras": ras}
        return entry | ({"segment": self.structure} if self.structure else {})


@dataclass(frozen=True)
class Corrections(CompactRepr):
    """The clicks of a request, in LPS."""

    add_points: tuple[tuple[float, ...], ...] = declare_parameter(
        "point",
        "Add points",
        "A point that the outline misses, in mm. The tumor around it is added.",
        name="add_point",
        multiple=True,
        order_entry=("point_order", ADD),
    )
    remove_points: tuple[tuple[float, ...], ...] = declare_parameter(
        "point",
        "Remove points",
        "A point that the outline wrongly includes, in mm. The error around it is removed.",
        name="remove_point",
        multiple=True,
        order_entry=("point_order", REMOVE),
    )
    point_order: tuple[str, ...] = declare_parameter(
        "text",
        "Point order",
        "'add' or 'remove' for each add and remove point, in the order to apply them. By default, the add "
        "points come first. The command line uses the order of its flags.",
        multiple=True,
    )

    def __post_init__(self) -> None:
        if self.point_order and sorted(self.point_order) != self._default_order:
            raise InputError(
                f"Invalid point_order {';'.join(self.point_order)}: expected '{ADD}' "
                f"{len(self.add_points)} times and '{REMOVE}' {len(self.remove_points)} times."
            )

    @property
    def _default_order(self) -> list[str]:
        return [ADD] * len(self.add_points) + [REMOVE] * len(self.remove_points)

    def list_clicks(self, structure: str = "") -> list[Click]:
        """List the clicks in the order to apply them.

        Args:
            structure: The structure that they correct.

        Returns:
            The clicks.
        """
        points = {ADD: iter(self.add_points), REMOVE: iter(self.remove_points)}
        actions = self.point_order or self._default_order
        return [Click(tuple(next(points[action])), action == ADD, structure) for action in actions]
