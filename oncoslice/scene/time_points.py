"""Two time points side by side, in linked slice views. Neither scan is resampled or moved."""

from collections.abc import Callable
from functools import partial

import numpy as np
import slicer
import vtk
from numpy.typing import ArrayLike

from oncoslice.imaging.geometry import LPS_TO_RAS
from oncoslice.scene.application import Node, get_scene, observe

LAYOUT_ID = 7401
CURRENT_VIEW, PRIOR_VIEW = "Red", "OncoSlicePrior"
LAYOUT = f"""<layout type="horizontal">
 <item><view class="vtkMRMLSliceNode" singletontag="{PRIOR_VIEW}">
  <property name="orientation" action="default">Axial</property>
  <property name="viewlabel" action="default">Prior</property>
  <property name="viewcolor" action="default">#8C8C8C</property>
  <property name="viewgroup" action="default">{LAYOUT_ID}</property>
 </view></item>
 <item><view class="vtkMRMLSliceNode" singletontag="{CURRENT_VIEW}"/></item>
</layout>"""
_cleanups: list[Callable[[], None]] = []


def show_time_points(current: tuple[Node, Node], prior: tuple[Node, Node], to_prior: ArrayLike) -> None:
    """Show the prior scan to the left of the current one. Both follow a scroll, pan or zoom in either.

    The link lasts until the layout changes or `close_time_points` is called.

    Args:
        current: The current volume and its segmentation.
        prior: The prior volume and its segmentation.
        to_prior: The rigid 4 x 4 matrix from LPS points of the current to those of the prior segmentation.
    """
    close_time_points()
    if (layouts := slicer.app.layoutManager()) is None:
        return
    layout = layouts.layoutLogic().GetLayoutNode()
    if not layout.IsLayoutDescription(LAYOUT_ID):
        layout.AddLayoutDescription(LAYOUT_ID, LAYOUT)
    former_id = layout.GetViewArrangement()
    layout.SetViewArrangement(LAYOUT_ID)
    slicer.app.processEvents()  # The slider of a new view resets its slice offset when it is first shown.
    views = []
    for name, (volume, segmentation) in ((CURRENT_VIEW, current), (PRIOR_VIEW, prior)):
        logic = layouts.sliceWidget(name).sliceLogic()
        logic.GetSliceCompositeNode().SetBackgroundVolumeID(volume.GetID())
        logic.GetSliceCompositeNode().SetForegroundVolumeID(None)
        views.append(logic.GetSliceNode())
        segmentation.GetDisplayNode().SetDisplayableOnlyInView(views[-1].GetID())
        segmentation.SetDisplayVisibility(True)
        _cleanups.append(segmentation.GetDisplayNode().RemoveAllViewNodeIDs)
    matrix = _get_matrix_to_world(prior[1]) @ LPS_TO_RAS @ np.asarray(to_prior) @ LPS_TO_RAS
    _link_views(views[0], views[1], matrix @ np.linalg.inv(_get_matrix_to_world(current[1])))

    def close_if_replaced() -> None:
        if layout.GetViewArrangement() != LAYOUT_ID:
            close_time_points()

    def restore_layout() -> None:
        if layout.GetViewArrangement() == LAYOUT_ID:
            layout.SetViewArrangement(layout.SlicerLayoutFourUpView if former_id == LAYOUT_ID else former_id)

    _cleanups.extend([partial(prior[1].SetDisplayVisibility, False), restore_layout])
    _cleanups.append(observe(layout, vtk.vtkCommand.ModifiedEvent, close_if_replaced))
    for event in get_scene().StartCloseEvent, get_scene().StartSaveEvent:  # A scene cannot store the link.
        _cleanups.append(observe(get_scene(), event, close_time_points))


def close_time_points() -> None:
    """Unlink the views, hide the prior segmentation and restore the layout, if time points are shown."""
    while _cleanups:
        _cleanups.pop()()


def _link_views(current: Node, prior: Node, to_prior: np.ndarray) -> None:
    is_updating = False

    def copy_view(source: Node, target: Node, matrix: np.ndarray) -> None:
        nonlocal is_updating
        if is_updating:
            return
        is_updating = True
        pose = matrix @ slicer.util.arrayFromVTKMatrix(source.GetSliceToRAS())
        with slicer.util.NodeModify(target):
            slicer.util.updateVTKMatrixFromArray(target.GetSliceToRAS(), pose)
            target.SetXYZOrigin(*source.GetXYZOrigin())
            pixel_mm = source.GetFieldOfView()[1] / max(source.GetDimensions()[1], 1)
            width, height, _ = np.multiply(target.GetDimensions(), pixel_mm)
            target.SetFieldOfView(width, height, target.GetFieldOfView()[2])
            target.UpdateMatrices()
        is_updating = False

    def follow_prior() -> None:
        if prior.GetInteractionFlags():
            copy_view(prior, current, np.linalg.inv(to_prior))
        else:  # Slicer initializes a new view later, and jumps all views to the same coordinates.
            follow_current()

    follow_current = partial(copy_view, current, prior, to_prior)
    follow_current()
    for node, callback in (current, follow_current), (prior, follow_prior):
        _cleanups.append(observe(node, vtk.vtkCommand.ModifiedEvent, callback))


def _get_matrix_to_world(node: Node) -> np.ndarray:
    """Return the linear parent transform of `node` in RAS, or the identity."""
    matrix = vtk.vtkMatrix4x4()
    slicer.vtkMRMLTransformNode.GetMatrixTransformBetweenNodes(node.GetParentTransformNode(), None, matrix)
    return np.asarray(slicer.util.arrayFromVTKMatrix(matrix))
