"""Localization of the descending thoracic aorta on a CT, with or without contrast agent."""

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from oncoslice.imaging.geometry import Grid, resample

SPACING_MM = 2.0
HALF_LENGTH_MM = 20.0
"""The vessel must be straight within this distance above and below the point."""
CORE_RADIUS_MM = 6.0
RADII_MM = (8.0, 10.0, 12.0, 14.0, 16.0, 18.0)
BLOOD_RANGE_HU, BONE_HU, FAT_HU = (5, 450), 180, -20
MAX_UNENHANCED_HU, LUMEN_TOLERANCE_HU = 80, 40
MIN_BORDER_FRACTION = 0.45
"""The minimum fraction of the vessel's circumference that borders on lung or fat."""


def locate_aorta(ct: sitk.Image, center: np.ndarray, half_depth_mm: float) -> tuple[np.ndarray, float] | None:
    """Find a round, uniform vessel to the left and in front of the spine, at one level of the thorax.

    Args:
        ct: The CT in Hounsfield units.
        center: The center of both lungs at that level, in LPS.
        half_depth_mm: Half the lungs' extent from front to back.

    Returns:
        The vessel's center in LPS and the fraction of its circumference that borders on lung or fat, or
        `None` if there is no such vessel.
    """
    corners = center + np.array([(-50, -40, -HALF_LENGTH_MM), (80, half_depth_mm, HALF_LENGTH_MM)])
    grid = Grid.from_points(corners, [SPACING_MM] * 3)
    volume = ndimage.gaussian_filter(
        sitk.GetArrayFromImage(resample(ct, grid, fill=-1000)).astype(float), 0.6
    )
    lateral_mm = grid.to_points(np.arange(grid.size[0])[:, None] * (1, 0, 0))[:, 0] - center[0]
    bone = (volume > BONE_HU).mean(axis=0)
    # The vertebral body, arch and rib heads are the largest mass of bone on the midline.
    spine = ndimage.gaussian_filter(bone, 15 / SPACING_MM, mode="constant") * (np.abs(lateral_mm) < 30)
    if spine.max() < 0.05:
        return None
    rows, columns = (np.indices(spine.shape).T - np.unravel_index(spine.argmax(), spine.shape)).T * SPACING_MM
    in_zone = (columns >= 10) & (columns < 50) & (rows > -65) & (rows < 0)
    is_blood = (volume > BLOOD_RANGE_HU[0]) & (volume < BLOOD_RANGE_HU[1])
    blood, border = is_blood.mean(axis=0), (volume < FAT_HU).mean(axis=0)
    mean, mean_square = (_average_ring((volume**power).mean(axis=0), 0, CORE_RADIUS_MM) for power in (1, 2))
    is_uniform = mean_square - mean**2 < np.square(25 + 0.03 * mean)
    in_zone &= (mean < MAX_UNENHANCED_HU) | (columns >= 18)  # A vertebral body resembles enhanced blood.
    fractions = [
        _average_ring(border, radius + 2, radius + 6) * (_average_ring(blood, 0, radius - 1) > 0.85)
        for radius in RADII_MM
    ]
    scores = np.max(fractions, axis=0) * (in_zone & is_uniform)
    if scores.max() < MIN_BORDER_FRACTION:
        return None
    best = np.unravel_index(scores.argmax(), scores.shape)
    is_near = np.hypot(rows - rows[best], columns - columns[best]) <= CORE_RADIUS_MM
    depth = ndimage.distance_transform_edt(np.abs(volume.mean(axis=0) - mean[best]) < LUMEN_TOLERANCE_HU)
    row, column = np.unravel_index((depth * is_near + 0.1 * scores * is_near).argmax(), scores.shape)
    return grid.to_points((column, row, (grid.size[2] - 1) / 2)), float(scores.max())


def _average_ring(image: np.ndarray, inner_mm: float, outer_mm: float) -> np.ndarray:
    offsets = SPACING_MM * np.arange(-int(outer_mm / SPACING_MM), int(outer_mm / SPACING_MM) + 1)
    radii = np.hypot(*np.ix_(offsets, offsets))
    kernel = (radii >= inner_mm) & (radii <= outer_mm)
    return np.asarray(ndimage.correlate(image, kernel / kernel.sum()))
