"""The initial display of new nodes. Imported while Slicer starts, so it has few imports."""

import numpy as np
import slicer

from oncoslice.scene.application import Node, get_scene

MAX_HISTOGRAM_VOXELS = 2**21
"""Slicer's automatic window reads every voxel in one call. A larger volume gets its window from a sample."""
SAMPLED_WINDOW = "OncoSlice.SampledWindow"


def create_display_nodes(node: Node) -> None:
    """Create the default display nodes of a node, in a time that does not grow with its size.

    Args:
        node: A displayable node in the scene.
    """
    image = node.GetImageData() if node.GetClassName() == "vtkMRMLScalarVolumeNode" else None
    if image is None or image.GetNumberOfPoints() <= MAX_HISTOGRAM_VOXELS:
        node.CreateDefaultDisplayNodes()
        return
    voxels = slicer.util.arrayFromVolume(node).reshape(-1)
    sample = voxels[np.sort(np.random.default_rng(0).integers(voxels.size, size=100_000))]
    low, high = np.nanpercentile(sample, (0.1, 99.9))
    display = get_scene().AddNewNodeByClass("vtkMRMLScalarVolumeDisplayNode")
    display.SetAutoWindowLevel(False)
    display.SetWindowLevelMinMax(low, high if high > low else low + 1)
    display.SetDefaultColorMap()
    display.SetAttribute(SAMPLED_WINDOW, _format_window(display))
    node.SetAndObserveDisplayNodeID(display.GetID())


def has_default_window(display: Node) -> bool:
    """Check whether a volume's window is still the one that it was loaded with.

    Args:
        display: A scalar volume's display node.

    Returns:
        False if the user or a module has set the window.
    """
    return bool(
        display.GetAutoWindowLevel() or display.GetAttribute(SAMPLED_WINDOW) == _format_window(display)
    )


def _format_window(display: Node) -> str:
    return f"{display.GetWindow():.4g} {display.GetLevel():.4g}"
