"""Control of the slice, 3D and plot views. Without a main window, these functions have no effect."""

from collections.abc import Mapping, Sequence

import numpy as np
import slicer

from oncoslice.imaging.geometry import convert_lps_ras
from oncoslice.scene.application import Node, get_nodes, get_scene
from oncoslice.scene.display import has_default_window
from oncoslice.scene.edits import MAIN_NODE, TASK
from oncoslice.scene.segmentations import get_segment_center
from oncoslice.scene.time_points import close_time_points

UNDER_REVIEW = "OncoSlice.UnderReview"
"""The attribute of a cohort case's segmentation. Like a result, it is hidden when another is shown."""
MIN_VIEW_RADIUS_MM = 30.0
GRAY_COLORS, HEAT_COLORS = "vtkMRMLColorTableNodeGrey", "vtkMRMLPETProceduralColorNodePET-Heat"


def show_volume(volume: Node, overlay: Node | None = None, opacity: float = 0.5) -> None:
    """Show a volume in the slice views, and fit them to it.

    Args:
        volume: The background volume.
        overlay: The foreground volume, or `None` for no foreground.
        opacity: The foreground's opacity, from 0 to 1.
    """
    close_time_points()
    slicer.util.setSliceViewerLayers(
        background=volume, foreground=overlay, foregroundOpacity=opacity, fit=True
    )


def clear_views() -> None:
    """Remove every volume from the slice views, and hide every segmentation."""
    close_time_points()
    for node in get_nodes("vtkMRMLSegmentationNode"):
        node.SetDisplayVisibility(False)
    slicer.util.setSliceViewerLayers(background=None, foreground=None, label=None)


def show_scans(background: Node | None, scans: Mapping[str, Node]) -> None:
    """Show a case's reference scan, fused with its PET if it has one.

    Args:
        background: The reference scan. `None` keeps the current one.
        scans: All of the case's scans, by input name.
    """
    if background is not None and (pet := scans.get("pet")) not in (None, background):
        show_fused(background, pet)
    elif background is not None:
        show_volume(background)


def show_segmentation(segmentation: Node, volume: Node | None, focus: Sequence[str] = ()) -> None:
    """Show a segmentation, hide other results, and center the views on a segment.

    Args:
        segmentation: The segmentation node.
        volume: The new background volume. `None` keeps the current one.
        focus: Segment names in order of priority. If all are empty, any other segment is used.
            Otherwise the remaining segments become translucent in 3D, since they may enclose it.
    """
    show_only(segmentation)
    if volume is not None:
        show_volume(volume)
    if (name := jump_to_segment(segmentation, focus)) is None:
        jump_to_segment(segmentation, [None])
    else:
        for segment_id in (content := segmentation.GetSegmentation()).GetSegmentIDs():
            opacity = 1.0 if content.GetSegment(segment_id).GetName() == name else 0.25
            segmentation.GetDisplayNode().SetSegmentOpacity3D(segment_id, opacity)
    center_3d_views(segmentation)


def jump_to_segment(segmentation: Node, names: Sequence[str | None], center: bool = False) -> str | None:
    """Move all slice views to the first nonempty segment, if there is one.

    Args:
        segmentation: The segmentation node.
        names: Segment names in order of priority. `None` matches any segment.
        center: Whether to also pan the views to it.

    Returns:
        The item of `names` that matched, or `None`.
    """
    for name in names:
        if (point := get_segment_center(segmentation, name)) is not None:
            world_point = [0.0] * 3
            segmentation.TransformPointToWorld(convert_lps_ras(point), world_point)
            jump_to_point(convert_lps_ras(world_point).tolist(), center)
            return name
    return None


def jump_to_point(point_lps: Sequence[float], center: bool = False) -> None:
    """Move all slice views to a point.

    Args:
        point_lps: The point in world LPS coordinates, in mm.
        center: Whether to also pan the views to it.
    """
    slice_class = slicer.vtkMRMLSliceNode
    mode = slice_class.CenteredJumpSlice if center else slice_class.OffsetJumpSlice
    slice_class.JumpAllSlices(get_scene(), *convert_lps_ras(point_lps), mode)


def center_3d_views(node: Node) -> None:
    """Point each 3D view's camera at a node and fit its zoom, preserving the viewing direction.

    Args:
        node: A displayable node. An empty one has no effect.
    """
    node.GetRASBounds(bounds := [0.0] * 6)
    low, high = np.reshape(bounds, (3, 2)).T
    if (low >= high).any():
        return
    if (layouts := slicer.app.layoutManager()) is not None:
        for index in range(layouts.threeDViewCount):
            layouts.threeDWidget(index).threeDView().resetFocalPoint()  # Also moves the axis labels.
    center, radius = (low + high) / 2, max(0.6 * float(np.linalg.norm(high - low)), MIN_VIEW_RADIUS_MM)
    for camera_node in slicer.util.getNodesByClass("vtkMRMLCameraNode"):
        camera = camera_node.GetCamera()
        offset = np.multiply(
            camera.GetViewPlaneNormal(), radius / np.sin(np.radians(camera.GetViewAngle() / 2))
        )
        camera_node.SetFocalPoint(*center)
        camera_node.SetPosition(*center + offset)
        camera_node.SetParallelScale(radius)
        camera_node.ResetClippingRange()


def show_only(segmentation: Node | None) -> None:
    """Show one segmentation, and hide all other results and review cases.

    Args:
        segmentation: The segmentation node of a result or review case, or `None` to hide all.
    """
    close_time_points()
    for node in get_nodes("vtkMRMLSegmentationNode"):
        if node.GetAttribute(TASK) or node.GetAttribute(UNDER_REVIEW) or node.GetNodeReference(MAIN_NODE):
            node.SetDisplayVisibility(node is segmentation)


def show_chart(chart: Node) -> None:
    """Switch to a layout that shows a chart, if Slicer has a layout manager.

    Args:
        chart: The plot chart node.
    """
    if slicer.app.layoutManager() is not None:
        slicer.modules.plots.logic().ShowChartInLayout(chart)


def show_fused(ct: Node, pet: Node) -> None:
    """Show a PET over a CT, preserving color tables and window levels that the user has set.

    Args:
        ct: The background volume, in HU.
        pet: The foreground volume.
    """
    for volume in ct, pet:
        volume.CreateDefaultDisplayNodes()
    if has_default_window(display := ct.GetDisplayNode()):
        display.SetAutoWindowLevel(False)
        display.SetWindowLevel(400, 40)
    if (display := pet.GetDisplayNode()).GetColorNodeID() == GRAY_COLORS and get_scene().GetNodeByID(
        HEAT_COLORS
    ):
        display.SetAndObserveColorNodeID(HEAT_COLORS)
    if has_default_window(display) and pet.GetImageData() is not None:
        values = slicer.util.arrayFromVolume(pet)[::2, ::2, ::2]
        if (tissue := values[values > values.mean()]).size:
            display.SetAutoWindowLevel(False)
            display.SetWindowLevelMinMax(0, min(10 * float(np.median(tissue)), float(tissue.max())))
    show_volume(ct, pet)
