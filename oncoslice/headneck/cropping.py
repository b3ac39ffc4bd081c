"""Cropping of images by physical coordinates, and downsampling of the CT."""

import itertools
import math

import numpy as np
import SimpleITK as sitk

from oncoslice.imaging.geometry import Box, Grid, from_array

Slices = tuple[slice, ...]


def get_bounding_slices(grid: Grid, points: np.ndarray, margin_mm: float = 0.0) -> Slices:
    """Find the voxels of the bounding box of points.

    Args:
        grid: The grid to index.
        points: An (n, 3) array in LPS.
        margin_mm: The margin to add at each end.

    Returns:
        Slices in (z, y, x) order, clipped to `grid`. They may be empty.
    """
    indices, margin = grid.to_indices(points), margin_mm / grid.spacing
    starts = np.floor(indices.min(axis=0) - margin + 0.5).clip(0, grid.size)
    stops = np.floor(indices.max(axis=0) + margin + 1.5).clip(0, grid.size)
    return tuple(slice(int(start), int(stop)) for start, stop in zip(starts[::-1], stops[::-1], strict=True))


def is_empty(slices: Slices) -> bool:
    """Return whether slices select no voxel.

    Args:
        slices: One slice per axis, with an explicit start and stop.

    Returns:
        True if any slice has `stop <= start`.
    """
    return any(axis.stop <= axis.start for axis in slices)


def crop_around(image: sitk.Image, points: np.ndarray, margin_mm: float = 0.0) -> sitk.Image:
    """Crop an image to the bounding box of points.

    Args:
        image: Image to crop.
        points: LPS coordinates in mm, of shape (N, 3).
        margin_mm: Margin around the bounding box.

    Returns:
        The cropped image.
    """
    return image[get_bounding_slices(Grid.from_image(image), points, margin_mm)[::-1]]


def get_box_corners(box: Box) -> np.ndarray:
    """Compute the eight corners of a box.

    Args:
        box: Box, which may be rotated.

    Returns:
        LPS coordinates in mm, of shape (8, 3).
    """
    signs = np.array(list(itertools.product((-0.5, 0.5), repeat=3)))
    return np.asarray(box.center + (signs * box.size) @ np.reshape(box.axes, (3, 3)))


def clip_to_box(image: sitk.Image, box: Box | None) -> sitk.Image:
    """Zero the positive voxels whose centers are outside a box.

    Args:
        image: Image to clip, which is not modified.
        box: Region in LPS, or `None` for no clipping.

    Returns:
        The clipped copy, or `image` itself if `box` is `None`.
    """
    if box is None:
        return image
    voxels = sitk.GetArrayFromImage(image)
    indices = np.argwhere(voxels > 0)
    voxels[tuple(indices[~box.contains(Grid.from_image(image).to_points(indices[:, ::-1]))].T)] = 0
    return from_array(voxels, image)


def downsample_ct(ct: sitk.Image) -> sitk.Image:
    """Average a CT to a spacing of at least 1.5 mm, to match the noise of the training scans.

    Args:
        ct: CT scan.

    Returns:
        The downsampled CT with the same metadata, or `ct` itself if no axis needs it. Idempotent.
    """
    axes = zip(ct.GetSpacing(), ct.GetSize(), strict=True)
    factors = [max(min(math.ceil(1.5 / spacing), size // 2), 1) for spacing, size in axes]
    if max(factors) == 1:
        return ct
    downsampled = sitk.BinShrink(ct, factors)
    for key in ct.GetMetaDataKeys():
        downsampled.SetMetaData(key, ct.GetMetaData(key))
    return downsampled
