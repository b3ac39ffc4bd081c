"""The nodes of the cohort case that is under review."""

from collections.abc import Mapping, Sequence

import numpy as np
import SimpleITK as sitk

from oncoslice.core.errors import InputError
from oncoslice.imaging.geometry import Grid, from_array
from oncoslice.imaging.io.read import MaskSource
from oncoslice.imaging.segmentation import Segmentation
from oncoslice.jobs.run import Steps
from oncoslice.scene import views
from oncoslice.scene.application import Node, get_nodes, get_scene, is_in_scene
from oncoslice.scene.application import tr as _
from oncoslice.scene.edits import MAIN_NODE, TASK
from oncoslice.scene.folders import get_hierarchy, get_parent_folder
from oncoslice.scene.inputs import add_inputs
from oncoslice.scene.results import MAIN, SceneResult
from oncoslice.scene.segmentations import read_cropped_mask, read_segmentation_steps


class CaseNodes:
    """The volumes and the segmentations of one case.

    Args:
        focus: The names of the segments to center the views on, in order of priority.
    """

    def __init__(self, focus: Sequence[str]) -> None:
        self.focus = focus
        self.volumes: dict[str, Node] = {}
        self._segmentation: Node | None = None
        self._grid: Grid | None = None
        self._extras: dict[str, Node] = {}
        self._added_nodes: list[Node] = []
        self._folder_ids: list[int] = []
        self.saved_state: dict[str, object] = {}
        """The `compute_state` of the segmentations that the cohort directory contains."""

    @property
    def extra_segmentations(self) -> dict[str, Node]:
        """The further segmentations that were loaded and are still in the scene, by key."""
        return {key: node for key, node in self._extras.items() if is_in_scene(node)}

    @property
    def segmentation(self) -> Node | None:
        """The displayed segmentation of the case's scans: the loaded one, or a later result."""
        return next(reversed(self._find_displayed()), None)

    @property
    def background(self) -> Node | None:
        """The first of the case's volumes that is still in the scene."""
        return next(filter(is_in_scene, self.volumes.values()), None)

    @property
    def edited(self) -> bool:
        """Whether a displayed segmentation differs from the stored one."""
        return bool(self._list_changed_keys(self.compute_state()))

    def compute_state(self) -> dict[str, object]:
        """Return digests of segments, voxels and transforms by key, the displayed ones as `MAIN`."""
        state = {key: _compute_digest(node) for key, node in self.extra_segmentations.items()}
        return state | ({MAIN: [*map(_compute_digest, nodes)]} if (nodes := self._find_displayed()) else {})

    def _list_changed_keys(self, state: Mapping[str, object]) -> list[str]:
        return [key for key, digest in state.items() if digest != self.saved_state.get(key)]

    def check_unambiguous(self) -> None:
        """Check that storing one segmentation preserves what is displayed.

        Raises:
            InputError: The case has no segmentation or several visible ones, or a new result's extra
                segmentation was edited.
        """
        nodes = self._find_displayed()
        if self.volumes and not nodes:
            raise InputError(_("The segmentation is no longer in the scene. Open the case again."))
        if len(nodes) > 1:
            names = ", ".join(f"'{node.GetName()}'" for node in nodes)
            message = _("This case has several segmentations: {names}. Show only the one to be saved.")
            raise InputError(message.format(names=names))
        result = SceneResult(nodes[0]) if nodes and nodes[0].GetAttribute(TASK) else None
        if result and result.extra_segmentations and any(result.read_segmentations([])[1]):
            names = ", ".join(f"'{node.GetName()}'" for node in result.extra_segmentations.values())
            message = _(
                "The edits of {names} would be lost: it is not the cohort's outline. Undo them, and "
                "edit the outline from the Review tab."
            )
            raise InputError(message.format(names=names))

    def read_changed_masks(self, state: Mapping[str, object]) -> Steps[dict[str, MaskSource]]:
        """Read the segmentations that differ from the stored ones, in the space of the case's files.

        Args:
            state: The current `compute_state`.

        Returns:
            The masks by key, the displayed one as `MAIN`.
        """
        masks: dict[str, MaskSource] = {}
        for key in self._list_changed_keys(state):
            node: Node = self._extras.get(key, self.segmentation)
            if key != MAIN:
                masks[key] = yield from read_segmentation_steps(node, get_source_volume(node))
            elif node.GetSegmentation().GetNumberOfSegments():
                masks[key] = yield from read_segmentation_steps(node, self.background)
            else:
                assert self._grid is not None
                masks[key] = Segmentation(
                    from_array(np.zeros(self._grid.size[::-1], np.uint8), self._grid), ()
                )
        return masks

    def _find_displayed(self) -> list[Node]:
        """The case's visible segmentations or, if the user has hidden them all, all of them."""
        nodes = [
            node
            for node in get_nodes("vtkMRMLSegmentationNode")
            if node is self._segmentation
            or (
                (node.GetSegmentation().GetNumberOfSegments() or node.GetAttribute(TASK))
                and node.GetNodeReference(MAIN_NODE) is None
                and get_source_volume(node) in self.volumes.values()
            )
        ]
        return [node for node in nodes if node.GetDisplayVisibility()] or nodes

    def show(
        self, name: str, images: Mapping[str, sitk.Image], segmentation: Segmentation | None
    ) -> Steps[None]:
        """Replace the previous case's nodes.

        Args:
            name: The case's name.
            images: Its scans by input name. The first is the background.
            segmentation: Its segmentation. With `None`, no node is added.
        """
        self.clear()
        if segmentation is None:
            views.clear_views()  # They may show another patient.
            return
        self.volumes = yield from self._add_nodes(name, images, "segmentation", segmentation)
        node = self._segmentation = self.volumes.pop("segmentation")
        self._grid = Grid.from_image(segmentation.labels)
        node.SetAttribute(views.UNDER_REVIEW, "1")
        views.show_scans(self.background, self.volumes)
        views.show_segmentation(node, None, self.focus)
        self.saved_state = self.compute_state()

    def add_extra(
        self, name: str, key: str, segmentation: Segmentation, scan_name: str, scan: sitk.Image | None
    ) -> Steps[None]:
        """Add a further segmentation of the open case, hidden.

        Args:
            name: The case's name.
            key: The segmentation's key.
            segmentation: The segmentation.
            scan_name: The name of the input that it lies on.
            scan: That input, if the case has it.
        """
        nodes = yield from self._add_nodes(name, {} if scan is None else {scan_name: scan}, key, segmentation)
        node = self._extras[key] = nodes[key]
        node.SetNodeReferenceID(MAIN_NODE, self._segmentation and self._segmentation.GetID())
        if scan is not None:
            node.SetNodeReferenceID(node.GetReferenceImageGeometryReferenceRole(), nodes[scan_name].GetID())
        self.saved_state[key] = _compute_digest(node)

    def _add_nodes(
        self, name: str, images: Mapping[str, sitk.Image], key: str, segmentation: Segmentation
    ) -> Steps[dict[str, Node]]:
        values = {**images, key: segmentation}
        nodes = yield from add_inputs(values, f"Review {name}", {item: f"{name} {item}" for item in values})
        nodes[key].GetDisplayNode().SetOpacity2DFill(0.25)
        self._added_nodes += nodes.values()
        self._folder_ids.append(get_parent_folder(nodes[key]))
        return nodes

    def clear(self) -> None:
        """Remove the case's nodes, and its folders unless the user has added other nodes to them."""
        nodes = list(filter(is_in_scene, reversed(self._added_nodes)))
        for node in nodes:
            displays = [node.GetNthDisplayNode(n) for n in range(node.GetNumberOfDisplayNodes())]
            for item in (node, *displays):  # Observers of a segmentation expect its display node.
                if is_in_scene(item):
                    get_scene().RemoveNode(item)
        hierarchy = get_hierarchy()
        for folder_id in self._folder_ids if nodes else ():
            if hierarchy.GetItemName(folder_id) and not hierarchy.GetNumberOfItemChildren(folder_id):
                hierarchy.RemoveItem(folder_id)
        self.volumes, self._segmentation, self.saved_state = {}, None, {}
        self._extras, self._added_nodes, self._folder_ids = {}, [], []


def get_source_volume(node: Node) -> Node | None:
    """Return the volume that a segmentation was computed from or drawn on.

    Args:
        node: The segmentation node.

    Returns:
        The volume node, or `None` if `node` references none.
    """
    if node.GetAttribute(TASK):
        return SceneResult(node).background
    return node.GetNodeReference(node.GetReferenceImageGeometryReferenceRole())


def _compute_digest(node: Node) -> object:
    if not node.GetSegmentation().GetNumberOfSegments():
        return None
    mask, transform = read_cropped_mask(node), node.GetParentTransformNode()
    names = [mask.GetMetaData(key) for key in mask.GetMetaDataKeys() if key.endswith(("_Name", "_Tags"))]
    transform_time = None if transform is None else transform.GetTransformToWorldMTime()
    return sitk.Hash(mask), mask.GetSize(), mask.GetOrigin(), names, transform_time
