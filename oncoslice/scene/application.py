"""Access to the Slicer application and its scene. Imported while Slicer starts, so it has few imports."""

import importlib
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import slicer
import vtk
from slicer.i18n import tr, translate
from slicer.ScriptedLoadableModule import ScriptedLoadableModuleLogic, ScriptedLoadableModuleWidget

from oncoslice.core.errors import OncoSliceError
from oncoslice.core.output_directory import write_file
from oncoslice.core.warnings import TaskWarning


def register_sample(module: Any, title: str) -> None:
    """Add a Sample Data button that opens a module and clicks its `sample_button`.

    Args:
        module: The `ScriptedLoadableModule`.
        title: The button's caption.
    """
    name = module.moduleName

    def generate(_source: Any) -> None:
        slicer.util.selectModule(name)
        slicer.util.getModuleWidget(name).sample_button.click()

    importlib.import_module("SampleData").SampleDataLogic.registerCustomSampleDataSource(
        category="OncoSlice",
        sampleName=title,
        uris=[],
        fileNames=[],
        customDownloader=generate,
        thumbnailFileName=str(Path(module.parent.path).parent / f"Resources/Icons/{name}.png"),
    )


__all__ = ["Node", "ScriptedLoadableModuleLogic", "ScriptedLoadableModuleWidget", "tr", "translate"]

type Node = Any
"""A `vtkMRMLNode`. Slicer has no type stubs."""

VOLUME = ("vtkMRMLScalarVolumeNode", "vtkMRMLVectorVolumeNode")
"""Slicer loads a grayscale image that was saved as RGB as a vector volume."""
MASK = ("vtkMRMLSegmentationNode", "vtkMRMLLabelMapVolumeNode")
ROI = ("vtkMRMLMarkupsROINode",)
POINTS = ("vtkMRMLMarkupsFiducialNode",)


def get_scene() -> Any:
    """Return the application's `vtkMRMLScene`."""
    return slicer.mrmlScene


def pause_rendering() -> AbstractContextManager[Any]:
    """Return a context in which views render once, at its end. Otherwise they render after most changes."""
    return slicer.util.RenderBlocker()


def is_node(value: object) -> bool:
    """Check whether a value is an MRML node.

    Args:
        value: Any object.

    Returns:
        Whether `value` is a `vtkMRMLNode`.
    """
    return isinstance(value, slicer.vtkMRMLNode)


def is_in_scene(node: Node) -> bool:
    """Check whether the scene contains a node.

    Args:
        node: An MRML node.

    Returns:
        Whether `node` is in the scene.
    """
    return bool(get_scene().IsNodePresent(node))


def get_nodes(*classes: str) -> list[Node]:
    """Return the nodes of exactly these classes that are not hidden from editors."""
    nodes = [n for name in classes for n in slicer.util.getNodesByClass(name) if n.GetClassName() == name]
    return [node for node in nodes if not node.GetHideFromEditors()]


def observe(source: Any, event: int, callback: Callable[[], None]) -> Callable[[], None]:
    """Observe an event of a VTK object.

    Args:
        source: The object.
        event: The event ID.
        callback: Called without arguments at each event.

    Returns:
        A function that removes the observer.
    """
    tag = source.AddObserver(event, lambda *_: callback())
    return lambda: source.RemoveObserver(tag)


def observe_nodes(event: int, callback: Callable[[Node], None]) -> Callable[[], None]:
    """Observe a scene event that concerns one node.

    Args:
        event: The event ID, such as `NodeAddedEvent`.
        callback: Called with the node.

    Returns:
        A function that removes the observer.
    """

    @vtk.calldata_type(vtk.VTK_OBJECT)
    def forward_event(_scene: Any, _event: str, node: Node) -> None:
        callback(node)

    tag = get_scene().AddObserver(event, forward_event)
    return lambda: get_scene().RemoveObserver(tag)


def observe_modified(node: Node, callback: Callable[[], None]) -> Callable[[], None]:
    """Observe the `ModifiedEvent` of a node.

    Args:
        node: The node to observe.
        callback: Called on each event.

    Returns:
        A function that removes the observer.
    """
    return observe(node, vtk.vtkCommand.ModifiedEvent, callback)


def create_mrml_widget(name: str) -> Any:
    """Create a widget of a `qMRML` class.

    Args:
        name: The class name, such as "qMRMLNodeComboBox".

    Returns:
        The widget.
    """
    return getattr(slicer, name)()


def _is_interactive() -> bool:
    """Under `--testing`, Slicer would confirm every dialog automatically."""
    return slicer.util.mainWindow() is not None and not slicer.app.testingEnabled()


def confirm(question: str, **properties: Any) -> bool:
    """Ask the user for confirmation.

    Args:
        question: The dialog's text.
        **properties: Properties of the message box.

    Returns:
        The answer, or False if Slicer is not interactive.
    """
    return _is_interactive() and bool(slicer.util.confirmOkCancelDisplay(question, "OncoSlice", **properties))


def show_warnings(warnings: list[TaskWarning]) -> None:
    """Print warnings, and show those that are not notices in a dialog if Slicer is interactive.

    Args:
        warnings: The warnings. Those with the severity "info" are notices.
    """
    for warning in warnings:
        print(warning if warning.severity == "info" else f"Warning: {warning}")
    if (messages := [warning for warning in warnings if warning.severity != "info"]) and _is_interactive():
        slicer.util.warningDisplay("\n".join(messages), "OncoSlice")


def get_slicer_version() -> str:
    """Return Slicer's version and revision."""
    return f"{slicer.app.applicationVersion} (revision {slicer.app.revision})"


def get_startup_environment() -> dict[str, str]:
    """Return the environment variables from before Slicer added its Python and libraries."""
    return dict(slicer.util.startupEnvironment())


def save_scene(path: Path) -> None:
    """Save the scene atomically.

    Args:
        path: The `.mrb` file.

    Raises:
        OncoSliceError: Slicer could not write it.
    """
    with write_file(path) as staged_path:
        if not slicer.util.saveScene(str(staged_path), {}):
            raise OncoSliceError(f"The scene could not be saved to {path}.")


def open_segment_editor(segmentation: Node, volume: Node | None) -> None:
    """Switch to Segment Editor.

    Args:
        segmentation: The segmentation node to select.
        volume: The source volume to select, or `None` to leave it to the editor.
    """
    slicer.util.selectModule("SegmentEditor")
    editor = slicer.util.getModuleWidget("SegmentEditor").editor
    editor.setSegmentationNode(segmentation)
    if volume is not None:
        editor.setSourceVolumeNode(volume)
