"""The views' place mode on a temporary point list, which turns clicks into callbacks."""

from collections.abc import Callable

import slicer

from oncoslice.scene import markups
from oncoslice.scene.application import Node, get_scene, is_in_scene, observe


class PointPlacement:
    """Collects clicks in a point list that no selector lists and no scene saves.

    Args:
        on_placed: Called with the ID of each placed point. It must not call `stop`, which removes the node.
        on_mode_change: Called after the views' mode or the active markups node has changed.

    Attributes:
        points: The point list, between `start` and `stop`.
    """

    def __init__(
        self, on_placed: Callable[[str], None], on_mode_change: Callable[[], None] = lambda: None
    ) -> None:
        self._on_placed, self._on_mode_change = on_placed, on_mode_change
        self._observers: list[Callable[[], None]] = []
        self.points: Node | None = None

    @property
    def is_active(self) -> bool:
        """Whether a click in a view adds a point to `points`."""
        return self.points is not None and markups.is_placing(self.points)

    def start(self, color: tuple[float, float, float] = (0.2, 0.8, 0.3)) -> None:
        """Enter the place mode with a new point list.

        Args:
            color: The points' RGB color, from 0 to 1.
        """
        self.stop()
        self.points = points = markups.add_point_list("Clicks")
        points.SetHideFromEditors(True)
        display = points.GetDisplayNode()
        display.SetSelectedColor(*color)
        display.SetActiveColor(*color)
        for node in points, display:
            node.SetSaveWithScene(False)
        markups.start_placing(points)
        logic = slicer.app.applicationLogic()
        interaction, selection = logic.GetInteractionNode(), logic.GetSelectionNode()
        self._observers = [
            *markups.observe_points(points, self._on_placed, lambda: None),
            observe(interaction, interaction.InteractionModeChangedEvent, self._on_mode_change),
            observe(selection, selection.ActivePlaceNodeIDChangedEvent, self._on_mode_change),
        ]

    def stop(self) -> None:
        """Remove the point list, and leave the place mode unless it has moved on to another node."""
        while self._observers:
            self._observers.pop()()
        points, self.points = self.points, None
        if points is not None and is_in_scene(points):
            if markups.is_placing(points):
                markups.stop_placing()
            get_scene().RemoveNode(points)
