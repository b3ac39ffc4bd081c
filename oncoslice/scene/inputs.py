"""Conversion of the nodes in a request to the engine's values, and of values to input nodes."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import SimpleITK as sitk

from oncoslice.core.errors import InputError
from oncoslice.imaging.segmentation import Segmentation
from oncoslice.jobs.run import Steps
from oncoslice.scene.application import Node, is_node
from oncoslice.scene.folders import add_nodes
from oncoslice.scene.markups import read_markup_points, read_roi_box
from oncoslice.scene.segmentations import create_segmentation_steps, read_segmentation_steps
from oncoslice.scene.volumes import create_volume_steps, view_volume_steps


def _convert_node_steps(node: Node) -> Steps[Any]:
    if node.IsA("vtkMRMLVolumeNode"):
        return (yield from view_volume_steps(node))
    if node.IsA("vtkMRMLSegmentationNode"):
        return (yield from read_segmentation_steps(node))
    if node.IsA("vtkMRMLMarkupsROINode"):
        return read_roi_box(node)
    if node.IsA("vtkMRMLMarkupsFiducialNode"):
        return read_markup_points(node)
    raise InputError(f"'{node.GetName()}' is not a volume, a segmentation, an ROI or a point list.")


def convert_nodes_steps(value: Any, converted_nodes: list[Node]) -> Steps[Any]:
    """Replace each node in a value with its image or `ImageView`, box or points.

    Args:
        value: A node, or any nesting of dataclasses, dicts, lists and tuples.
        converted_nodes: Each converted node is appended to this list.

    Returns:
        A copy without nodes, or `value` itself if it contains none.

    Raises:
        InputError: A node is empty or of an unsupported class.
    """
    if is_node(value):
        converted_nodes.append(value)
        converted = yield from _convert_node_steps(value)
        yield None
        return converted
    children: dict[Any, Any]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        children = {
            field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.init
        }
    elif type(value) in (dict, list, tuple):
        children = dict(value) if isinstance(value, dict) else dict(enumerate(value))
    else:
        return value
    initial_count = len(converted_nodes)
    for key, child in children.items():
        children[key] = yield from convert_nodes_steps(child, converted_nodes)
    if len(converted_nodes) == initial_count:
        return value
    if isinstance(value, list | tuple):
        return type(value)(children.values())
    return children if isinstance(value, dict) else dataclasses.replace(value, **children)


def add_inputs(
    values: Mapping[str, sitk.Image | Segmentation], folder_name: str, names: Mapping[str, str]
) -> Steps[dict[str, Node]]:
    """Add images and masks to the scene. Masks are initially hidden.

    Args:
        values: The images and masks by key.
        folder_name: The name of their new folder.
        names: The node name for each key to add.

    Returns:
        The nodes by key.
    """
    nodes = {}
    for key in names:
        value = values[key]
        is_mask = isinstance(value, Segmentation)
        nodes[key] = yield from (create_segmentation_steps(value) if is_mask else create_volume_steps(value))
    add_nodes({names[key]: node for key, node in nodes.items()}, folder_name)
    for key, node in nodes.items():
        if isinstance(values[key], Segmentation):
            node.SetDisplayVisibility(False)
    return nodes
