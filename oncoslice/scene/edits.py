"""Detection of edits to a result's segmentations. Imported while Slicer starts, so it has few imports."""

from collections.abc import Callable

import slicer

from oncoslice.jobs.run import Run, Steps
from oncoslice.scene.application import Node, get_scene, is_in_scene, observe, observe_nodes
from oncoslice.scene.folders import get_parent_folder, move_to_folder

TASK = "OncoSlice.Task"
"""The attribute that marks a result's main node. Its value is the task's name, such as "glioma"."""

MAIN_NODE = "OncoSlice.result"
"""The role of the reference from a result's extra segmentation to its main node."""
EDIT_EVENTS = ("SourceRepresentationModified", "SegmentModified", "SegmentAdded", "SegmentRemoved")

edit_handlers: dict[str, Callable[[Node], Steps[None]]] = {}
"""By task name, the function that remeasures an edited result from its main node."""
_edited_nodes: list[Node] = []
_original_folders: dict[Node, int] = {}
"""By edited node, its folder before Segment Editor moved it to that of its source volume."""
_remeasurement: Run[None] | None = None


def observe_edits(on_edit: Callable[[], None]) -> None:
    """Observe the edits of all current and future results.

    Args:
        on_edit: Called after an edit or a batch process. It must schedule the run of `start_remeasurement`.
    """

    def mark_edited(node: Node) -> None:
        is_own = any(name.startswith("OncoSlice.") for name in node.GetAttributeNames())
        if is_own and not get_scene().IsBatchProcessing():
            _original_folders.setdefault(node, get_parent_folder(node))
        node = node.GetNodeReference(MAIN_NODE) or node
        if node.GetAttribute(TASK) and node not in _edited_nodes:
            _edited_nodes.append(node)
        if _edited_nodes or _original_folders:
            on_edit()

    def observe_node(node: Node) -> None:
        if node.IsA("vtkMRMLSegmentationNode"):
            for name in EDIT_EVENTS:
                node.AddObserver(getattr(slicer.vtkSegmentation, name), lambda edited, _: mark_edited(edited))
            if get_scene().IsImporting():  # It may have been saved before its last edit was measured.
                mark_edited(node)

    for node in slicer.util.getNodesByClass("vtkMRMLSegmentationNode"):
        observe_node(node)
    observe_nodes(get_scene().NodeAddedEvent, observe_node)
    observe(get_scene(), get_scene().EndBatchProcessEvent, on_edit)


def is_pending(node: Node) -> bool:
    """Check whether a result has an edit whose measurement has not started.

    Args:
        node: The result's main node.

    Returns:
        Whether it has.
    """
    return node in _edited_nodes


def start_remeasurement() -> Run[None]:
    """Return the one run that remeasures edited results and restores their folders. The caller drives it."""
    global _remeasurement
    if _remeasurement is None or _remeasurement.done:
        _remeasurement = Run(_remeasure_steps())
    return _remeasurement


def flush_edits() -> None:
    """Block until every edit is measured. This has no effect in a batch process or in the measurement."""
    if not get_scene().IsBatchProcessing() and not (run := start_remeasurement()).is_executing:
        run.wait()


def _remeasure_steps() -> Steps[None]:
    while (_edited_nodes or _original_folders) and not get_scene().IsBatchProcessing():
        if _original_folders:
            move_to_folder(*_original_folders.popitem())
        elif is_in_scene(node := _edited_nodes.pop()) and (
            handler := edit_handlers.get(node.GetAttribute(TASK))
        ):
            yield from handler(node)
