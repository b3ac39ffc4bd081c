"""T1 subtraction, which separates contrast enhancement from tissue that is already bright, such as blood."""

from collections.abc import Sequence

import numpy as np

from oncoslice.imaging.bias_field import estimate_zero_level

SMOOTHING_MM = 0.7
SAMPLE_COUNT = 200_000
"""Approximate number of voxels from which the intensity scale is estimated."""


def compute_subtraction_map(
    t1ce: np.ndarray, t1: np.ndarray, brain_mask: np.ndarray, spacing: Sequence[float]
) -> np.ndarray:
    """Compute the contrast enhancement as a fraction of the brain's median intensity.

    Each scan is divided by its median within `brain_mask`, and the difference is smoothed with a Gaussian
    of 0.7 mm. Normal brain and T1-bright blood are near 0; enhancing tumor is typically 0.15 to 1.5.

    Args:
        t1ce: The post-contrast T1 scan.
        t1: The pre-contrast T1 scan, registered to `t1ce` and on its grid.
        brain_mask: Nonzero within the brain, on the same grid.
        spacing: The voxel size in mm along each array axis.

    Returns:
        A float32 array. It is 0 outside `brain_mask` and where either scan is 0 (not acquired).
    """
    valid = (brain_mask != 0) & (t1ce != 0) & (t1 != 0)
    if not valid.any():
        return np.zeros(valid.shape, np.float32)
    difference = (_scale_by_median(t1ce, valid) - _scale_by_median(t1, valid)) * valid
    sigmas = [SMOOTHING_MM / size for size in spacing]
    from scipy import ndimage  # Most model runs do not need it, and it is slow to load.

    return np.asarray(ndimage.gaussian_filter(difference, sigmas, mode="constant", truncate=3) * valid)


def _scale_by_median(scan: np.ndarray, mask: np.ndarray) -> np.ndarray:
    values = scan[mask]
    median = np.median(values[:: 1 + 2 * (values.size // (2 * SAMPLE_COUNT))])
    baseline = estimate_zero_level(scan)
    return (scan.astype(np.float32) - np.float32(baseline)) / np.float32((median - baseline) or 1)
