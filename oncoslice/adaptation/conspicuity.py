"""How much a region differs from the other side of the body: a lesion does, and normal tissue does not."""

import numpy as np
from scipy import ndimage

LATERAL_AXIS = 2
SMOOTHING_VOXELS, SURFACE_VOXELS = 1.5, 2
MIN_DIFFERENCE, MAX_CONSPICUITY = 1e-3, 20.0
"""They bound the ratio in a scan without noise."""


class AsymmetryMap:
    """The absolute differences between a scan's intensities and those at the mirrored positions.

    Args:
        image: The normalized (z, y, x) intensities.
        body: The body mask.
    """

    def __init__(self, image: np.ndarray, body: np.ndarray) -> None:
        interior = ndimage.binary_erosion(body, iterations=SURFACE_VOXELS)
        self._interior = interior & np.flip(interior, LATERAL_AXIS)
        smoothed = ndimage.gaussian_filter(image, SMOOTHING_VOXELS)
        self._differences = np.abs(smoothed - np.flip(smoothed, LATERAL_AXIS))
        median = np.median(self._differences[self._interior]) if self._interior.any() else 0
        self._typical_difference = max(float(median), MIN_DIFFERENCE)

    def measure_conspicuity(self, mask: np.ndarray) -> float:
        """Compare a region's asymmetry with that of the whole body.

        Args:
            mask: The region.

        Returns:
            The mean difference in `mask`, divided by its median in the body. Normal tissue has about 1.
            It is `MAX_CONSPICUITY` if `mask` is not empty but has no mirrored position within the body.
        """
        if not (region := mask & self._interior).any():
            return MAX_CONSPICUITY if mask.any() else 1.0
        return min(float(self._differences[region].mean()) / self._typical_difference, MAX_CONSPICUITY)
