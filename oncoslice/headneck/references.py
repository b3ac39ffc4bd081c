"""The uptake in the liver and in the blood pool, in the volumes that PERCIST 1.0 specifies."""

from collections.abc import Sequence

import numpy as np
import SimpleITK as sitk

from oncoslice.headneck.cropping import get_bounding_slices
from oncoslice.imaging.geometry import Grid

REFERENCE_POINTS_KEY = "reference_points_ras"
"""The key in a result's settings of each reference's center, which a later measurement needs."""
LIVER_RADIUS_MM = 15.0
CYLINDER_RADIUS_MM, CYLINDER_LENGTH_MM = 5.0, 20.0


def find_reference_voxels(pet: sitk.Image, organ: str, center: Sequence[float]) -> np.ndarray:
    """Find the PET voxels whose centers are in a reference volume.

    Args:
        pet: The PET.
        organ: "liver" for a sphere, or "blood_pool" for a cylinder along the superior axis.
        center: The volume's center in LPS.

    Returns:
        Flat indices into `pet`. Empty if the volume is not wholly inside it.
    """
    grid, point = Grid.from_image(pet), np.array(center, float)
    half_size = (
        [LIVER_RADIUS_MM] * 3 if organ == "liver" else [*[CYLINDER_RADIUS_MM] * 2, CYLINDER_LENGTH_MM / 2]
    )
    if not grid.contains(point + np.vstack([np.diag(half_size), -np.diag(half_size)])).all():
        return np.zeros(0, int)
    indices = np.mgrid[get_bounding_slices(grid, point[None], LIVER_RADIUS_MM)].reshape(3, -1)
    offsets = (grid.to_points(indices.T[:, ::-1]) - point) / half_size
    if organ == "liver":
        radii = np.linalg.norm(offsets, axis=1)
    else:
        radii = np.maximum(np.linalg.norm(offsets[:, :2], axis=1), np.abs(offsets[:, 2]))
    return np.asarray(np.ravel_multi_index(tuple(indices[:, radii <= max(1, radii.min())]), grid.size[::-1]))
