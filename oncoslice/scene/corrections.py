"""The clicks on a segmentation node: their edits, their undo, and the manual edits that they preserve."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import SimpleITK as sitk
import slicer

from oncoslice.core.errors import InputError
from oncoslice.corrections.change import OutlineState
from oncoslice.corrections.clicks import Click
from oncoslice.corrections.masks import Masks, SegmentEdit, apply_edits, combine_masks
from oncoslice.imaging.geometry import Grid, from_array
from oncoslice.imaging.io.read import read_mask
from oncoslice.imaging.segmentation import Segmentation
from oncoslice.scene import segmentations
from oncoslice.scene.application import Node, get_scene, observe, observe_nodes
from oncoslice.scene.application import tr as _
from oncoslice.scene.images import get_vtk_grid, to_vtk
from oncoslice.scene.segment_editing import list_segment_names


@dataclass(frozen=True)
class _AppliedClick:
    click: Click
    edits: Sequence[SegmentEdit]
    created_names: Sequence[str]


class ClickHistory:
    """The clicks on one node, which are not saved with the scene. `get_history` returns a node's instance.

    Args:
        node: The segmentation node. Its later changes, other than by clicks, count as painted.
        masks: The node's current masks. By default they are read from it.
    """

    def __init__(self, node: Node, masks: Masks | None = None) -> None:
        self._node = node
        self._applied: list[_AppliedClick] = []
        self._painted: sitk.Image | None = None
        self._known_masks = _read_masks(node) if masks is None else masks

    def read_state(self) -> OutlineState:
        """Read the node's current masks, with the earlier clicks and the painted voxels.

        Raises:
            InputError: The node has a parent transform, or two segments of one name.
        """
        if self._node.GetParentTransformNode() is not None:
            raise InputError(_("Harden the segmentation's transform before correcting it with clicks."))
        names = list_segment_names(self._node)
        if repeated := [name for name in names if names.count(name) > 1]:
            raise InputError(_("Two segments are named '{name}'. Rename one.").format(name=repeated[0]))
        masks, grid = _read_masks(self._node), _get_reference_grid(self._node)
        known = {segment.name: mask for segment, mask in self._known_masks.items()}
        current = {segment.name: mask for segment, mask in masks.items()}
        for name in known.keys() | current.keys():
            difference = combine_masks(known.get(name), current.get(name), np.not_equal, grid)
            self._painted = combine_masks(self._painted, difference, np.logical_or, grid)
        self._known_masks = masks
        return OutlineState(grid, masks, tuple(item.click for item in self._applied), self._painted)

    def apply_click(self, click: Click, edits: Sequence[SegmentEdit]) -> None:
        """Apply the edits of a click to the node.

        Args:
            click: The click.
            edits: Its edits. Segments are matched by name, and a missing one is created.
        """
        names = list_segment_names(self._node)
        created = [edit.segment for edit in edits if edit.is_addition and edit.segment.name not in names]
        for segment in created:
            empty = Segmentation(edits[0].voxels * 0, (segment,))
            source = segmentations.create_segmentation_node(empty, segmentations.get_model_tags(self._node))
            content = self._node.GetSegmentation()
            content.AddSegment(source.GetSegmentation().GetNthSegment(0), content.GenerateUniqueSegmentID())
        self._write_edits(edits)
        self._applied.append(_AppliedClick(click, edits, [segment.name for segment in created]))

    def undo_click(self) -> None:
        """Reverse the edits of the last click. Edits of other voxels remain.

        Raises:
            InputError: There is no click to undo, or a segment that it changed was renamed or deleted.
        """
        if not self._applied:
            raise InputError(_("There is no click to undo."))
        self.read_state()  # It fails before the click is dropped, if the node cannot be edited.
        last = self._applied.pop()
        if missing := {edit.segment.name for edit in last.edits} - {*list_segment_names(self._node)}:
            message = _("The last click cannot be undone: '{name}' was renamed, merged or deleted since.")
            raise InputError(message.format(name=min(missing)))
        self._write_edits(replace(edit, is_addition=not edit.is_addition) for edit in reversed(last.edits))
        content = self._node.GetSegmentation()
        for segment, mask in self._known_masks.items():
            if mask is None and segment.name in last.created_names:
                content.RemoveSegment(content.GetSegmentIdBySegmentName(segment.name))

    def _write_edits(self, edits: Iterable[SegmentEdit]) -> None:
        state, content = self.read_state(), self._node.GetSegmentation()
        by_name = {segment.name: segment for segment in state.masks}
        for edit in edits:
            if (segment := by_name.get(edit.segment.name)) is None:
                continue
            self._known_masks = apply_edits(self._known_masks, [replace(edit, segment=segment)], state.grid)
            if (mask := self._known_masks[segment]) is None:
                mask = from_array(np.zeros((1, 1, 1), np.uint8), edit.voxels[:1, :1, :1])
            start = state.grid.to_indices(mask.GetOrigin()).round().astype(int).tolist()
            slicer.modules.segmentations.logic().SetBinaryLabelmapToSegment(
                to_vtk(sitk.GetArrayViewFromImage(mask), state.grid, tuple(start)),
                self._node,
                content.GetSegmentIdBySegmentName(segment.name),
            )


def get_history(node: Node, masks: Masks | None = None) -> ClickHistory:
    """Return the clicks on a segmentation node. The first call starts to record its manual edits.

    Args:
        node: The segmentation node, which is in the scene.
        masks: Its current masks, which spare the first call from reading them.

    Returns:
        The history.
    """
    histories = _get_histories()
    if node not in histories:
        histories[node] = ClickHistory(node, masks)
    return histories[node]


@cache
def _get_histories() -> dict[Node, ClickHistory]:
    histories: dict[Node, ClickHistory] = {}

    def discard_history(node: Node) -> None:
        histories.pop(node, None)

    observe(get_scene(), get_scene().EndCloseEvent, histories.clear)
    observe_nodes(get_scene().NodeRemovedEvent, discard_history)
    return histories


def _read_masks(node: Node) -> Masks:
    if not node.GetSegmentation().GetNumberOfSegments():
        return {}
    image = segmentations.read_cropped_mask(node)
    return dict(read_mask(image, node.GetName(), [], keep_overlaps=True).iterate_masks())


def _get_reference_grid(node: Node) -> Grid:
    oriented = slicer.vtkOrientedImageData()
    geometry = node.GetSegmentation().GetConversionParameter(segmentations.GEOMETRY)
    slicer.vtkSegmentationConverter.DeserializeImageGeometry(geometry, oriented, False)
    return get_vtk_grid(oriented)
