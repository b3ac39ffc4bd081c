"""Segmentation with a fixed or relative SUV threshold, from a point or within a mask."""

import numpy as np
import SimpleITK as sitk

from oncoslice.headneck.cropping import clip_to_box, crop_around, get_bounding_slices
from oncoslice.headneck.measurements import measure_uptake
from oncoslice.headneck.request import Threshold
from oncoslice.imaging.connected_components import label_components
from oncoslice.imaging.geometry import Box, Grid, from_array, resample

SEED_RADIUS_MM = 8.0
"""The seed is the voxel with the highest SUV within this distance of the point."""
MAX_RADIUS_MM = 150.0


def segment_by_threshold(
    pet: sitk.Image, point: np.ndarray, threshold: Threshold, roi: Box | None = None
) -> sitk.Image | None:
    """Segment the connected voxels above a threshold.

    Args:
        pet: The PET in SUVbw.
        point: A point in LPS.
        threshold: A fixed SUV, or a fraction of the lesion's SUVmax.
        roi: The region outside which voxels neither join the mask nor determine its SUVmax, if any.

    Returns:
        The mask, or `None` if the voxels at `point` are below the threshold.
    """
    pet = clip_to_box(crop_around(pet, point[None], MAX_RADIUS_MM), roi)
    suv, grid = sitk.GetArrayViewFromImage(pet), Grid.from_image(pet)
    slices = get_bounding_slices(grid, point[None], SEED_RADIUS_MM)
    indices = np.mgrid[slices].reshape(3, -1).T
    distances = np.linalg.norm(grid.to_points(indices[:, ::-1]) - point, axis=1)
    is_near = distances <= max(SEED_RADIUS_MM, distances.min())
    seed = tuple(indices[np.where(is_near, suv[slices].ravel(), -np.inf).argmax()])
    if not threshold.is_relative:
        return (
            from_array(_grow_region(suv, seed, threshold.value), pet)
            if suv[seed] >= threshold.value
            else None
        )
    if suv[seed] <= 0:
        return None
    # The lesion's peak is the highest voxel that is connected to the seed above 85% of the seed's SUV.
    peak_region = _grow_region(suv, seed, 0.85 * suv[seed])
    peak = np.unravel_index(np.where(peak_region, suv, 0).argmax(), suv.shape)
    lesion = _grow_region(suv, peak, threshold.get_suv(suv[peak]))
    maximum = np.unravel_index(np.where(lesion, suv, 0).argmax(), suv.shape)
    if (stricter := _grow_region(suv, maximum, threshold.get_suv(suv[maximum])))[peak]:
        lesion = stricter
    extent = lesion | (_grow_region(suv, peak, 0.5 * suv[peak]) & (threshold.value > 0.5))
    distance = np.linalg.norm(grid.to_points(np.argwhere(extent)[:, ::-1]) - point, axis=1).min()
    return from_array(lesion, pet) if distance <= 2 * SEED_RADIUS_MM else None


def threshold_mask(pet: sitk.Image, mask: sitk.Image, threshold: Threshold) -> sitk.Image | None:
    """Select the PET voxels of a volume of interest that reach a threshold.

    Args:
        pet: The PET in SUVbw.
        mask: The volume of interest, on any grid.
        threshold: A fixed SUV, or a fraction of the SUVmax in `mask`.

    Returns:
        The part of `mask` that lies in such voxels, or `None` if there is none.
    """
    if (uptake := measure_uptake(pet, mask)) is None:
        return None
    suv = sitk.GetArrayFromImage(resample(pet, mask, labels=True))
    inside = (sitk.GetArrayViewFromImage(mask) > 0) & (suv >= threshold.get_suv(uptake.suv_max))
    return from_array(inside, mask) if inside.any() else None


def _grow_region(suv: np.ndarray, seed: tuple[np.intp, ...], threshold: float) -> np.ndarray:
    components, _ = label_components(suv >= threshold, fully_connected=False)
    return np.asarray(components == components[seed])
