"""Binary masks that are cropped from one grid, and the edits that a click makes to them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk

from oncoslice.imaging.geometry import Grid, from_array, get_bounding_box, resample
from oncoslice.imaging.segment import Segment

type Masks = Mapping[Segment, sitk.Image | None]
"""The cropped mask of each segment, or `None` for an empty one."""


@dataclass(frozen=True)
class SegmentEdit:
    """Voxels that a segment gains or loses. The segment may be a new one."""

    segment: Segment
    voxels: sitk.Image
    is_addition: bool


def rasterize_masks(masks: Iterable[sitk.Image | None], grid: Grid) -> np.ndarray:
    """Resample the union of masks.

    Args:
        masks: Masks on any grids.
        grid: The target grid.

    Returns:
        A boolean array.
    """
    union = np.zeros(grid.size[::-1], bool)
    for mask in masks:
        if mask is not None:
            union |= sitk.GetArrayFromImage(resample(mask, grid, labels=True)) > 0
    return union


def contains_point(mask: sitk.Image | None, point: np.ndarray) -> bool:
    """Return whether a point is in a mask.

    Args:
        mask: The mask, or `None`.
        point: LPS coordinates in mm.

    Returns:
        True if the voxel at `point` is not zero.
    """
    return bool(rasterize_masks([mask], Grid.from_axes((1, 1, 1), np.eye(3), point)).any())


def crop_to_masks(grid: Grid, masks: Iterable[sitk.Image], margin: int = 0) -> Grid:
    """Crop or extend a grid to the fields of view of masks.

    Args:
        grid: The grid whose voxel centers to keep.
        masks: At least one mask.
        margin: Voxels to add at each end.

    Returns:
        The smallest such grid that contains all `masks`.
    """
    indices = np.concatenate([grid.to_indices(Grid.from_image(mask).get_corners()) for mask in masks])
    bounds = np.round([indices.min(axis=0) - margin, indices.max(axis=0) + margin + 1]).astype(int)
    return grid.crop([slice(start, stop) for start, stop in bounds.T[::-1].tolist()])


def create_cropped_mask(voxels: np.ndarray, grid: Grid) -> sitk.Image | None:
    """Convert a boolean array to a mask that is cropped to its voxels.

    Args:
        voxels: The array.
        grid: Its grid.

    Returns:
        The mask, or `None` if it is empty.
    """
    box = get_bounding_box(voxels)
    return None if box is None else from_array(voxels[box], grid.crop(box))


def combine_masks(
    first: sitk.Image | None, second: sitk.Image | None, operator: np.ufunc, grid: Grid
) -> sitk.Image | None:
    """Combine two masks voxel by voxel.

    Args:
        first: A mask, or `None` for an empty one.
        second: Another mask.
        operator: A function of two boolean arrays. `np.greater` subtracts `second` from `first`.
        grid: The grid whose voxel centers the result has.

    Returns:
        The cropped result, or `None` if it is empty.
    """
    if not (present := [mask for mask in (first, second) if mask is not None]):
        return None
    grid = crop_to_masks(grid, present)
    return create_cropped_mask(
        operator(rasterize_masks([first], grid), rasterize_masks([second], grid)), grid
    )


def apply_edits(masks: Masks, edits: Iterable[SegmentEdit], grid: Grid) -> Masks:
    """Apply edits to masks.

    Args:
        masks: The masks, which are not modified.
        edits: The edits.
        grid: The segmentation's grid.

    Returns:
        The new masks. New segments are last.
    """
    edited = dict(masks)
    for edit in edits:
        operator = np.logical_or if edit.is_addition else np.greater
        edited[edit.segment] = combine_masks(edited.get(edit.segment), edit.voxels, operator, grid)
    return edited
