"""Estimation of an MR scan's multiplicative bias field, without a tissue or lesion model."""

from itertools import product

import numpy as np

SAMPLES_PER_AXIS = 40
"""The approximate size of the grid that the field is fitted on: 4 mm for a brain."""
LAG, EDGE_SCALE, ITERATION_COUNT = 2, 0.05, 20
"""Log intensities are compared `LAG` samples apart. A difference far above `EDGE_SCALE` is an edge."""
MIN_PAIR_COUNT = 1000
EXPONENTS = np.array([powers for powers in product(range(3), repeat=3) if 0 < sum(powers) <= 2])


def estimate_zero_level(scan: np.ndarray) -> float:
    """Estimate the intensity that corresponds to no signal.

    Args:
        scan: An MR scan.

    Returns:
        0 for a magnitude image. For a z-scored scan, the level of its darkest voxels (background or air).
    """
    return min(float(np.percentile(scan.ravel()[:: 1 + 2 * (scan.size // 400_000)], 0.1)), 0)


def correct_bias_field(scan: np.ndarray, mask: np.ndarray) -> None:
    """Subtract a scan's zero level and divide it by its bias field, in place.

    Args:
        scan: A float32 (z, y, x) array, cropped to about the extent of `mask`.
        mask: The Boolean mask of the tissue.
    """
    scan -= estimate_zero_level(scan)
    scan /= estimate_bias_field(scan, mask)


def estimate_bias_field(scan: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Fit a field whose logarithm is a quadratic polynomial.

    The fit is to the differences of log intensity between nearby voxels, with robust weights. Boundaries
    between tissues are outliers, so a large lesion keeps its contrast.

    Args:
        scan: A (z, y, x) magnitude image, cropped to about the extent of `mask`.
        mask: The Boolean mask of the tissue.

    Returns:
        The float32 field, with a geometric mean of 1 in `mask`. It is 1 if `scan` has too little tissue.
    """
    grid = tuple(slice(None, None, max(round(size / SAMPLES_PER_AXIS), 1)) for size in scan.shape)
    axes = [np.linspace(-1, 1, size, dtype=np.float32)[:, None] ** np.arange(3) for size in scan.shape]
    samples, inside = scan[grid].astype(np.float32), mask[grid]
    if not inside.any():
        return np.ones(scan.shape, np.float32)
    inside = inside & (samples > max(np.median(samples[inside]) / 2, 0))  # Excludes noisy fluid and air.
    z, y, x = (axis[part][:, powers] for axis, part, powers in zip(axes, grid, EXPONENTS.T, strict=True))
    basis = z[:, None, None] * y[:, None] * x
    columns = np.concatenate([basis, np.log(np.where(inside, samples, 1))[..., None]], axis=-1)
    differences = np.concatenate([_compute_differences(columns, inside, axis) for axis in range(3)])
    if len(differences) < MIN_PAIR_COUNT:
        return np.ones(scan.shape, np.float32)
    coefficients = _fit_robustly(differences[:, :-1], differences[:, -1])
    tensor = np.zeros((3, 3, 3))
    tensor[*EXPONENTS.T] = coefficients
    tensor[0, 0, 0] = -(basis[inside] @ coefficients).mean()
    log_field = np.einsum("abc,za,yb,xc->zyx", tensor, *axes, optimize=True).astype(np.float32)
    return np.asarray(np.exp(log_field))


def _compute_differences(values: np.ndarray, mask: np.ndarray, axis: int) -> np.ndarray:
    values, mask = np.moveaxis(values, axis, 0), np.moveaxis(mask, axis, 0)
    is_pair = mask[LAG:] & mask[:-LAG]
    return np.asarray(values[LAG:][is_pair] - values[:-LAG][is_pair])


def _fit_robustly(design: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return the coefficients from iteratively reweighted least squares, with Geman-McClure weights."""
    coefficients = np.zeros(design.shape[1])
    for _ in range(ITERATION_COUNT):
        weighted = design.T / (1 + ((targets - design @ coefficients) / EDGE_SCALE) ** 2) ** 2
        coefficients = np.linalg.lstsq(weighted @ design, weighted @ targets)[0]
    return coefficients
