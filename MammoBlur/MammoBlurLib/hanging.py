"""Layouts for mammograms. Without a main window, these functions have no effect."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from oncoslice.scene.application import Node, get_scene

SLOTS = ("RCC", "LCC", "RMLO", "LMLO")
"""The slice views in reading order: right and left back to back, CC above MLO."""
OBLIQUE_PROJECTIONS = ("MLO", "ML", "LM", "LMO", "SIO", "ISO", "AT")
SINGLE_SLOT = "Mammogram"
HANGING_LAYOUT, SINGLE_LAYOUT, CHART_LAYOUT = LAYOUTS = (7310, 7311, 7312)
FOUR_UP_LAYOUT = 3
PREVIOUS_LAYOUT = "OncoSlice.Blur.PreviousLayout"
MARGIN = 1.1


def assign_slots(rows: Sequence[Mapping[str, Any]], selected: Mapping[str, Any]) -> dict[str, str]:
    """Select the views of one exam to hang.

    Args:
        rows: The rows of the exam's assessed images, worst first.
        selected: The row of the view that must be shown.

    Returns:
        The view names by slot. `selected` is alone if its view is unknown, or the only one of its exam.
    """
    slots: dict[str, str] = {}
    standard_first = sorted(rows, key=lambda row: row["view"] not in SLOTS)
    for row in (selected, *standard_first):
        if slot := _get_slot(row):
            slots.setdefault(slot, row["file"])
    return slots if _get_slot(selected) and len(slots) > 1 else {SINGLE_SLOT: selected["file"]}


def _get_slot(row: Mapping[str, Any]) -> str | None:
    if not row.get("projection") or row["laterality"] not in ("L", "R"):
        return None
    return f"{row['laterality']}{'MLO' if row['projection'] in OBLIQUE_PROJECTIONS else 'CC'}"


def _format_view(slot: str) -> str:
    return (
        f'<item><view class="vtkMRMLSliceNode" singletontag="{slot}">'
        '<property name="orientation" action="default">Axial</property>'
        f'<property name="viewlabel" action="default">{slot if slot in SLOTS else "MG"}</property>'
        '<property name="viewcolor" action="default">#b0b0b0</property>'
        f'<property name="viewgroup" action="default">{HANGING_LAYOUT + (*SLOTS, SINGLE_SLOT).index(slot)}'
        "</property></view></item>"
    )


def _format_row(*items: str) -> str:
    return f'<layout type="horizontal">{"".join(items)}</layout>'


def _get_layout_node() -> Node | None:
    return get_scene().GetFirstNodeByClass("vtkMRMLLayoutNode")


def register_layouts() -> None:
    """Add the layouts to the application, which a saved scene that uses them requires too."""
    if (node := _get_layout_node()) is None or node.IsLayoutDescription(HANGING_LAYOUT):
        return
    top, bottom = (_format_row(*map(_format_view, slots)) for slots in (SLOTS[:2], SLOTS[2:]))
    chart = '<item><view class="vtkMRMLPlotViewNode" singletontag="PlotView1"/></item>'
    node.AddLayoutDescription(
        HANGING_LAYOUT, f'<layout type="vertical"><item>{top}</item><item>{bottom}</item></layout>'
    )
    node.AddLayoutDescription(SINGLE_LAYOUT, _format_row(_format_view(SINGLE_SLOT)))
    node.AddLayoutDescription(CHART_LAYOUT, _format_row(_format_view(SINGLE_SLOT), chart))
    if node.GetViewArrangement() in LAYOUTS:  # Slicer starts with the layout in which it was closed.
        node.SetViewArrangement(FOUR_UP_LAYOUT)
    if (composite := get_scene().GetSingletonNode("Red", "vtkMRMLSliceCompositeNode")) is not None:
        composite.AddObserver("ModifiedEvent", _restore_layout)


def set_layout(layout: int) -> None:
    """Switch to one of `LAYOUTS`. The previous layout returns when a 3D volume is shown."""
    register_layouts()
    if (node := _get_layout_node()) is not None:
        if node.GetViewArrangement() not in LAYOUTS:
            node.SetAttribute(PREVIOUS_LAYOUT, str(node.GetViewArrangement()))
        node.SetViewArrangement(layout)


def _restore_layout(composite: Node, _event: str) -> None:
    node, volume = _get_layout_node(), composite.GetNodeReference("backgroundVolume")
    is_3d = volume and volume.GetImageData() and volume.GetImageData().GetDimensions()[2] > 1
    if is_3d and node is not None and node.GetViewArrangement() in LAYOUTS:
        node.SetViewArrangement(int(node.GetAttribute(PREVIOUS_LAYOUT) or FOUR_UP_LAYOUT))


def get_slice_node(slot: str) -> Node | None:
    """Return the slice node of a slot, if its layout has been shown."""
    return get_scene().GetSingletonNode(slot, "vtkMRMLSliceNode")


def set_layers(slot: str, volume: Node | None, heat_map: Node | None, opacity: float) -> None:
    """Show a volume under its heat map in one slot, or clear the slot."""
    if (composite := get_scene().GetSingletonNode(slot, "vtkMRMLSliceCompositeNode")) is not None:
        composite.SetBackgroundVolumeID(volume and volume.GetID())
        composite.SetForegroundVolumeID(heat_map and heat_map.GetID())
        composite.SetForegroundOpacity(opacity)


def hang_views(views: Mapping[str, tuple[Node, np.ndarray, float]]) -> None:
    """Fit the breasts into their slots at one scale, with the chest walls meeting in the middle.

    Args:
        views: By slot, the volume, the (row, column) breast mask that spans it, and its pixel size in mm.
    """
    geometries, mm_per_screen_pixel = [], 0.0
    for slot, (volume, breast, pixel_mm) in views.items():
        if (node := get_slice_node(slot)) is not None:
            size = np.array(volume.GetImageData().GetDimensions()[:2])
            cells = np.argwhere(breast)[:, ::-1]
            low, high = np.array([cells.min(0), cells.max(0) + 1]) * size / breast.shape[::-1]
            scale = MARGIN * pixel_mm * max((high - low) / node.GetDimensions()[:2])
            mm_per_screen_pixel = max(mm_per_screen_pixel, scale)
            # The breast is tallest at the chest wall.
            is_wall_first = cells[:, 0].mean() < (cells[:, 0].min() + cells[:, 0].max()) / 2
            geometries.append((slot, node, volume, pixel_mm, low, high, is_wall_first))
    for slot, node, volume, pixel_mm, low, high, is_wall_first in geometries:
        center, zoom = (low + high) / 2, mm_per_screen_pixel / pixel_mm
        if slot in SLOTS:
            half_width = zoom * node.GetDimensions()[0] / 2
            center[0] = low[0] + half_width if is_wall_first else high[0] - half_width
        _set_slice_geometry(node, volume, center, zoom, slot in SLOTS and is_wall_first != (slot[0] == "L"))


def zoom_to_pixel(volume: Node, pixel: Sequence[float]) -> None:
    """Center `SINGLE_SLOT` on the (column, row) `pixel` of `volume`, at one screen pixel per image pixel."""
    if (node := get_slice_node(SINGLE_SLOT)) is not None:
        _set_slice_geometry(node, volume, np.array(pixel), 1, is_mirrored=False)


def _set_slice_geometry(node: Node, volume: Node, center: np.ndarray, zoom: float, is_mirrored: bool) -> None:
    """`center` is a (column, row), and `zoom` is the number of image pixels per screen pixel."""
    matrix = node.GetSliceToRAS().NewInstance()
    volume.GetIJKToRASMatrix(matrix)
    points = np.zeros((3, 3))
    for point, index in zip(points, center + np.array([(0, 0), (1, 0), (0, -1)]), strict=True):
        volume.TransformPointToWorld(matrix.MultiplyDoublePoint((*index, 0, 1))[:3], point)
    spacing = np.linalg.norm(points[1:] - points[0], axis=1)
    right, up = (points[1:] - points[0]) / spacing[:, None] * [[-1 if is_mirrored else 1], [1]]
    slice_to_ras = np.vstack([np.column_stack([right, up, np.cross(right, up), points[0]]), [0, 0, 0, 1]])
    node.GetSliceToRAS().DeepCopy(slice_to_ras.ravel().tolist())
    node.SetXYZOrigin(0, 0, 0)
    node.SetFieldOfView(*(zoom * spacing.mean() * np.array(node.GetDimensions()[:2])), 1)
    node.UpdateMatrices()


def show_chart(chart: Node) -> None:
    """Show a chart beside `SINGLE_SLOT`."""
    set_layout(CHART_LAYOUT)
    if (view := get_scene().GetSingletonNode("PlotView1", "vtkMRMLPlotViewNode")) is not None:
        view.SetPlotChartNodeID(chart.GetID())
