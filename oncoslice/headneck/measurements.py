"""Metabolic measurements of a lesion, on the PET's grid without interpolation."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
import SimpleITK as sitk

from oncoslice.headneck.cropping import get_bounding_slices, is_empty
from oncoslice.imaging.geometry import Grid, resample

PEAK_RADIUS_MM = 10 * (3 / (4 * math.pi)) ** (1 / 3)
"""The radius of a 1 mL sphere."""
SUV_MAX_FRACTION = 0.41
SUBDIVISION_MM = 0.15
TIE_BREAK_OFFSET_MM = (0.011, 0.013, 0.017)
"""PET voxel centers often lie between CT voxels. This offset selects one for any rounding or axis order."""


@dataclass(frozen=True)
class Uptake:
    """The metabolic measurements of one lesion."""

    suv_max: float
    suv_mean: float
    suv_peak: float
    """The highest mean of a 1 mL sphere that is centered on one of the lesion's voxels."""
    suv_peak_ibsi: float
    """IBSI's global intensity peak, in whose sphere a voxel counts wholly if its center does."""
    mtv_ml: float
    tlg_g: float
    mtv41_ml: float
    tlg41_g: float
    """`mtv41_ml` and `tlg41_g` count only the voxels at or above 41% of `suv_max`."""
    suv_max_point: tuple[float, ...]
    """The position of `suv_max` in LPS."""
    voxel_indices: np.ndarray
    avid_voxel_indices: np.ndarray
    """Flat indices into the PET: of all the lesion's voxels, and of those at or above 41% of `suv_max`."""


def measure_uptake(pet: sitk.Image, mask: sitk.Image) -> Uptake | None:
    """Measure the PET voxels whose centers are in a mask.

    Args:
        pet: The PET in SUVbw.
        mask: A binary mask on any grid.

    Returns:
        The measurements, or `None` if `mask` contains no voxel center.
    """
    margin = PEAK_RADIUS_MM + max(*mask.GetSpacing(), *pet.GetSpacing())
    slices = get_bounding_slices(Grid.from_image(pet), Grid.from_image(mask).get_corners(), margin)
    if is_empty(slices):
        return None
    grid, suv = Grid.from_image(pet).crop(slices), sitk.GetArrayViewFromImage(pet)[slices].astype(np.float64)
    transform = sitk.TranslationTransform(3, TIE_BREAK_OFFSET_MM)
    inside = sitk.GetArrayFromImage(resample(mask, grid, transform, labels=True)) > 0
    if not inside.any():
        return None
    values, voxel_ml = suv[inside], float(grid.spacing.prod()) / 1000
    is_avid = values >= SUV_MAX_FRACTION * values.max()
    avid, offset = values[is_avid], [axis.start for axis in slices]
    indices = np.ravel_multi_index(tuple((np.argwhere(inside) + offset).T), pet.GetSize()[::-1])
    spacing = tuple(grid.spacing[::-1].round(6))
    return Uptake(
        suv_max=float(values.max()),
        suv_mean=float(values.mean()),
        suv_peak=float(
            _compute_sphere_means(suv, _create_sphere_kernel(spacing, SUBDIVISION_MM))[inside].max()
        ),
        suv_peak_ibsi=float(
            _compute_sphere_means(suv, _create_sphere_kernel(spacing, max(spacing)))[inside].max()
        ),
        mtv_ml=values.size * voxel_ml,
        tlg_g=float(values.sum()) * voxel_ml,
        mtv41_ml=avid.size * voxel_ml,
        tlg41_g=float(avid.sum()) * voxel_ml,
        suv_max_point=tuple(grid.to_points(np.argwhere(inside)[values.argmax()][::-1]).tolist()),
        voxel_indices=np.asarray(indices),
        avid_voxel_indices=np.asarray(indices)[is_avid],
    )


def measure_volume_ml(mask: sitk.Image) -> float:
    """Measure the volume of a mask.

    Args:
        mask: Mask with its spacing in mm.

    Returns:
        The volume of the non-zero voxels in mL.
    """
    return float(np.count_nonzero(sitk.GetArrayViewFromImage(mask)) * np.prod(mask.GetSpacing()) / 1000)


def _compute_sphere_means(suv: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    """Return the mean of the 1 mL sphere around each voxel, over the part that is inside the array."""
    shape, axes = np.add(suv.shape, kernel.shape).tolist(), (0, 1, 2)
    spectrum = np.fft.rfftn(kernel, shape, axes)
    slices = tuple(slice(k // 2, k // 2 + size) for k, size in zip(kernel.shape, suv.shape, strict=True))
    total, weight = (
        np.fft.irfftn(np.fft.rfftn(volume, shape, axes) * spectrum, shape, axes)[slices]
        for volume in (suv, np.ones_like(suv))
    )
    return np.asarray(total / weight)


@cache
def _create_sphere_kernel(spacing: tuple[float, ...], subdivision_mm: float) -> np.ndarray:
    """Return the fraction of each voxel that is inside the 1 mL sphere, sampled every `subdivision_mm`."""
    squared_offsets, shape = [], []
    for voxel_size in spacing:
        count = 2 * math.ceil(PEAK_RADIUS_MM / voxel_size - 0.5) + 1
        subdivisions = math.ceil(voxel_size / subdivision_mm)
        positions = (np.arange(count * subdivisions) + 0.5) * voxel_size / subdivisions
        squared_offsets.append(np.square(positions - count * voxel_size / 2))
        shape += [count, subdivisions]
    is_inside = sum(np.ix_(*squared_offsets)) <= PEAK_RADIUS_MM**2
    return np.asarray(is_inside.reshape(shape).mean(axis=(1, 3, 5)))
