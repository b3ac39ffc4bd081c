"""Changes to single segments of a segmentation node, which are identified by name."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import SimpleITK as sitk

from oncoslice.core.errors import InputError
from oncoslice.imaging.segment import Segment
from oncoslice.imaging.segmentation import Segmentation
from oncoslice.scene.application import Node
from oncoslice.scene.segmentations import create_segmentation_node, get_model_tags


def list_segment_names(node: Node) -> list[str]:
    """List the names of a node's segments.

    Args:
        node: The segmentation node.

    Returns:
        The names, in order.
    """
    content = node.GetSegmentation()
    return [content.GetSegment(segment_id).GetName() for segment_id in content.GetSegmentIDs()]


def update_segment(node: Node, name: str, segment: Segment) -> None:
    """Set the name and the codes of a segment.

    Args:
        node: The segmentation node.
        name: The segment's current name.
        segment: The new name and codes.

    Raises:
        InputError: `name` is not that of exactly one segment.
    """
    vtk_segment = node.GetSegmentation().GetSegment(_get_segment_id(node, name))
    vtk_segment.SetTag("TerminologyEntry", segment.terminology)
    vtk_segment.SetName(segment.name)


def replace_segments(
    node: Node, names: Sequence[str], replacements: Sequence[tuple[Segment, sitk.Image]]
) -> None:
    """Replace segments by others, which take the position of the first in the list.

    Args:
        node: The segmentation node.
        names: The names of the segments to remove.
        replacements: The new segments, each with its binary mask in the node's own coordinate system.

    Raises:
        InputError: A name is not that of exactly one segment.
    """
    content, segment_ids = node.GetSegmentation(), [_get_segment_id(node, name) for name in names]
    for segment, mask in replacements:
        source = create_segmentation_node(
            Segmentation(mask, (replace(segment, value=1),)), get_model_tags(node)
        )
        new_segment = source.GetSegmentation().GetNthSegment(0)
        content.AddSegment(new_segment, content.GenerateUniqueSegmentID(), segment_ids[0])
    for segment_id in segment_ids:
        content.RemoveSegment(segment_id)


def _get_segment_id(node: Node, name: str) -> Any:
    if (count := (names := list_segment_names(node)).count(name)) != 1:
        raise InputError(f"'{node.GetName()}' has {count} segments named '{name}', expected 1.")
    return node.GetSegmentation().GetNthSegmentID(names.index(name))
