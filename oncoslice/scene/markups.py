"""Markups nodes: ROIs and point lists."""

from collections.abc import Callable

import numpy as np
import slicer

from oncoslice.core.errors import InputError
from oncoslice.imaging.geometry import LPS_TO_RAS, Box
from oncoslice.scene.application import POINTS, ROI, Node, get_scene, is_in_scene, observe


def read_roi_box(node: Node) -> Box:
    """Convert an ROI to a box.

    Args:
        node: The markups ROI.

    Returns:
        The box in world LPS coordinates.

    Raises:
        InputError: The ROI has no size.
    """
    if min(node.GetSize()) <= 0:
        raise InputError(f"The ROI '{node.GetName()}' has not been drawn yet.")
    to_world = LPS_TO_RAS @ slicer.util.arrayFromVTKMatrix(node.GetObjectToWorldMatrix())
    scales = np.linalg.norm(to_world[:3, :3], axis=0)
    return Box(
        center=tuple(to_world[:3, 3].tolist()),
        size=tuple((scales * node.GetSize()).tolist()),
        axes=tuple((to_world[:3, :3] / scales).T.ravel().tolist()),
    )


def read_markup_points(node: Node) -> tuple[tuple[float, ...], ...]:
    """Read the placed control points of a markups node.

    Args:
        node: The markups node.

    Returns:
        The points in world LPS coordinates, in mm.

    Raises:
        InputError: `node` is not a markups node.
    """
    return tuple((-right, -anterior, superior) for right, anterior, superior in get_points(node).values())


def get_points(node: Node) -> dict[str, tuple[float, ...]]:
    """Return the placed control points of a markups node by ID.

    Args:
        node: The markups node.

    Returns:
        The points in world RAS coordinates, in mm, by control point ID.

    Raises:
        InputError: `node` is not a markups node.
    """
    if not node.IsA("vtkMRMLMarkupsNode"):
        raise InputError(f"Invalid points '{node.GetName()}': expected a point list.")
    return {
        node.GetNthControlPointID(index): tuple(node.GetNthControlPointPositionWorld(index))
        for index in range(node.GetNumberOfControlPoints())
        if node.GetNthControlPointPositionStatus(index) == node.PositionDefined
    }


def add_point_list(name: str) -> Node:
    """Add an empty point list to the scene.

    Args:
        name: The node's name, which is made unique.

    Returns:
        The point list node.
    """
    node = get_scene().AddNewNodeByClass(POINTS[0], get_scene().GenerateUniqueName(name))
    node.CreateDefaultDisplayNodes()
    node.GetDisplayNode().SetPointLabelsVisibility(False)
    node.GetDisplayNode().SetGlyphScale(1.5)
    return node


def is_placing(points: Node) -> bool:
    """Return whether a click in a view adds a control point to a node.

    Args:
        points: The markups node.

    Returns:
        True if the views are in place mode, and `points` is the active node.
    """
    logic = slicer.app.applicationLogic()
    interaction, active_id = logic.GetInteractionNode(), logic.GetSelectionNode().GetActivePlaceNodeID()
    return bool(interaction.GetCurrentInteractionMode() == interaction.Place and active_id == points.GetID())


def start_placing(points: Node) -> None:
    """Make each click in a view add a control point.

    Args:
        points: The markups node that receives the control points.
    """
    selection = slicer.app.applicationLogic().GetSelectionNode()
    selection.SetReferenceActivePlaceNodeClassName(points.GetClassName())
    selection.SetActivePlaceNodeID(points.GetID())
    slicer.app.applicationLogic().GetInteractionNode().SwitchToPersistentPlaceMode()


def stop_placing() -> None:
    """Leave the views' place mode."""
    slicer.app.applicationLogic().GetInteractionNode().SwitchToViewTransformMode()


def remove_point(node: Node, point_id: str) -> None:
    """Remove a control point, if it and its node still exist.

    Args:
        node: The markups node.
        point_id: The control point's ID.
    """
    if is_in_scene(node) and (index := node.GetNthControlPointIndexByID(point_id)) >= 0:
        node.RemoveNthControlPoint(index)


def observe_points(
    node: Node, on_placed: Callable[[str], None], on_change: Callable[[], None]
) -> list[Callable[[], None]]:
    """Observe the control points of a point list.

    Args:
        node: The point list.
        on_placed: Called with the ID of each newly placed point.
        on_change: Called after a point was placed or removed.

    Returns:
        The functions that remove the observers.
    """
    known_ids = set(get_points(node))

    def notify() -> None:
        nonlocal known_ids
        previous_ids, known_ids = known_ids, set(points := get_points(node))
        for point_id in points:
            if point_id not in previous_ids:
                on_placed(point_id)
        on_change()

    return [
        observe(node, event, notify) for event in (node.PointPositionDefinedEvent, node.PointRemovedEvent)
    ]


def add_roi(box: Box, name: str) -> Node:
    """Add a box to the scene as an ROI.

    Args:
        box: The box in LPS coordinates, in mm.
        name: The node's name, which is made unique.

    Returns:
        The ROI node.
    """
    node = get_scene().AddNewNodeByClass(ROI[0], get_scene().GenerateUniqueName(name))
    node.CreateDefaultDisplayNodes()
    node.GetDisplayNode().SetFillVisibility(False)
    to_world = np.eye(4)
    to_world[:3] = np.column_stack([np.reshape(box.axes, (3, 3)).T, box.center])
    node.SetSize(*box.size)
    node.SetAndObserveObjectToNodeMatrix(slicer.util.vtkMatrixFromArray(LPS_TO_RAS @ to_world))
    return node
