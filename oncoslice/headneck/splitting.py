"""Splitting of a lesion into parts."""

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from oncoslice.core.errors import InputError
from oncoslice.headneck.automatic import MIN_LESION_ML
from oncoslice.headneck.point_prompts import format_point
from oncoslice.imaging.connected_components import label_components
from oncoslice.imaging.geometry import Grid, from_array, get_foreground_points, resample

MAX_POINT_DISTANCE_MM = 10.0
SMOOTHING_MM = 1.5
MIN_PROMINENCES = (0.4, 0.2, 0.1)
"""The heights of a peak above its saddle that are tried in turn, as fractions of the highest peak."""


def split_lesion(name: str, mask: sitk.Image, pet: sitk.Image, points: np.ndarray) -> list[sitk.Image]:
    """Split a lesion where it is narrow or its uptake is low. Every voxel goes to one part.

    Args:
        name: The lesion's name in messages.
        mask: Its non-empty mask.
        pet: The PET in SUVbw.
        points: An (n, 3) array with an LPS point in each part. If it is empty, the parts are the connected
            components or, if there is only one, the prominent peaks.

    Returns:
        The mask of each part, in the order of `points`, or else largest first.

    Raises:
        InputError: A point is outside the lesion, or there are fewer than two parts.
    """
    mask = sitk.ConstantPad(mask > 0, [1] * 3, [1] * 3)
    inside, grid = sitk.GetArrayFromImage(mask) > 0, Grid.from_image(mask)
    spacing = grid.spacing[::-1]
    height = ndimage.distance_transform_edt(inside, spacing) * sitk.GetArrayFromImage(resample(pet, grid))
    height = ndimage.gaussian_filter(height, SMOOTHING_MM / spacing) * inside
    if len(points):
        markers = _mark_points(name, mask, points)
        labels = _assign_to_nearest(markers, spacing) * inside
        # A point that has a peak of its own takes that peak's basin, and a cut between others is halfway.
        basins = _find_basins(height, inside, MIN_PROMINENCES[-1], spacing)
        for basin in np.unique(basins[inside]):
            if len(owners := np.unique(markers[(basins == basin) & (markers > 0)])) == 1:
                labels[basins == basin] = owners[0]
    else:
        labels, sizes = label_components(inside)
        labels[(sizes * spacing.prod() / 1000 < MIN_LESION_ML)[labels]] = 0
        for prominence in MIN_PROMINENCES:
            if len(np.unique(labels[labels > 0])) < 2:
                labels = _find_basins(height, inside, prominence, spacing)
        labels = _assign_to_nearest(labels, spacing) * inside
    parts = [labels == value for value in np.unique(labels[inside])]
    if len(parts) < 2:
        raise InputError(
            f"{name} has one part and one peak of uptake. To split it, give a point in each part."
        )
    parts = parts if len(points) else sorted(parts, key=lambda part: -part.sum())
    return [from_array(part, grid) for part in parts]


def _mark_points(name: str, mask: sitk.Image, points: np.ndarray) -> np.ndarray:
    """Return an array in which the voxel of `mask` that is nearest to each point has its number, from 1."""
    voxels, grid = get_foreground_points(mask), Grid.from_image(mask)
    markers = np.zeros(grid.size[::-1], np.uint16)
    for number, point in enumerate(points, start=1):
        if (distances := np.linalg.norm(voxels - point, axis=1)).min() > MAX_POINT_DISTANCE_MM:
            raise InputError(f"{format_point(point)} is outside {name}.")
        markers[tuple(np.rint(grid.to_indices(voxels[distances.argmin()])).astype(int)[::-1])] = number
    return markers


def _find_basins(
    height: np.ndarray, inside: np.ndarray, prominence: float, spacing: np.ndarray
) -> np.ndarray:
    image = sitk.GetImageFromArray(-height.astype(np.float32))
    basins = sitk.MorphologicalWatershed(image, prominence * float(height.max()), False, True)
    return np.asarray(_assign_to_nearest(sitk.GetArrayFromImage(basins), spacing) * inside)


def _assign_to_nearest(labels: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    indices = ndimage.distance_transform_edt(
        labels == 0, spacing, return_distances=False, return_indices=True
    )
    return np.asarray(labels[tuple(indices)])
