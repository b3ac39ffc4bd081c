"""A global intensity curve from the source to the target, from which a short translator run starts.

A cycle-consistent GAN starts near a monotonic mapping. To turn dark fluid bright, it would have to pass
through the intensity of tissue, which both the cycle loss and the discriminator penalize. This curve has no
such local optimum: it is the linear regression of the target's mean anatomy on the source's.
"""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from oncoslice.adaptation.cache import AIR_THRESHOLD, MAX_INTENSITY, MEDIAN_INDEX, RANKS, CachedScan

KNOTS = np.array([0, 0.4, 0.7, 0.9, 1.1, 1.4, 2, 4])
LEVELS = np.linspace(0, KNOTS[-1], 257)
"""Intensities relative to a scan's median."""
ATLAS_SHAPE, MAX_SCAN_COUNT, MAX_VOXEL_COUNT = (20, 20, 20), 24, 100_000
SMOOTHNESS_WEIGHT, STRUCTURE_WEIGHT = 0.01, 0.03


def fit_intensity_curve(source: Sequence[CachedScan], target: Sequence[CachedScan]) -> np.ndarray:
    """Fit the curve, and match its output to the target's histogram.

    Args:
        source: The labeled scans. Their structures keep their relative intensity, as far as a curve can.
        target: Scans of the same body region, of any patients.

    Returns:
        The target intensity at each of `LEVELS`.
    """
    (source_atlas, source_values), (target_atlas, target_values) = map(_build_atlas, (source, target))
    coverage = np.minimum(source_atlas.sum(axis=1), target_atlas.sum(axis=1))
    is_shared = coverage >= coverage.max() / 2
    source_rows, target_rows = (
        atlas[is_shared] / atlas[is_shared].sum(axis=1, keepdims=True).clip(1e-9)
        for atlas in (source_atlas, target_atlas)
    )
    structure_values = np.concatenate(
        [q / scan.quantiles[0][MEDIAN_INDEX] for scan in source for i, q in scan.quantiles.items() if i]
        or [[1]]
    )
    terms = (
        (source_rows, target_rows @ KNOTS, 1 / len(source_rows)),
        (_expand_basis(structure_values), structure_values, STRUCTURE_WEIGHT / len(structure_values)),
        (np.diff(np.eye(len(KNOTS)), axis=0), np.zeros(len(KNOTS) - 1), SMOOTHNESS_WEIGHT / len(KNOTS)),
    )
    gram = sum(weight * rows.T @ rows for rows, _, weight in terms)
    moments = sum(weight * rows.T @ values for rows, values, weight in terms)
    curve = np.interp(LEVELS, KNOTS, np.linalg.lstsq(gram, moments)[0])
    ranks = np.interp(curve, np.quantile(np.interp(source_values[0], LEVELS, curve), RANKS), RANKS)
    scale = np.median(target_values[1])
    return np.asarray(scale * np.quantile(target_values[0], 0.05 + 0.94 * ranks))


def apply_intensity_curve(intensities: np.ndarray, curve: np.ndarray) -> np.ndarray:
    """Remap a source scan.

    Args:
        intensities: The normalized scan.
        curve: The result of `fit_intensity_curve`.

    Returns:
        The remapped scan. The air and the body's surface, which is partly air, are not brightened.
    """
    remapped = np.interp(intensities / _get_median(intensities), LEVELS, curve).clip(0, MAX_INTENSITY)
    is_interior = ndimage.binary_erosion(
        ndimage.binary_fill_holes(intensities > AIR_THRESHOLD), border_value=1
    )
    return np.where(is_interior, remapped, np.minimum(remapped, intensities)).astype(np.float32)


def _build_atlas(scans: Sequence[CachedScan]) -> tuple[np.ndarray, tuple[np.ndarray, list[float]]]:
    """Return each cell's sum of basis functions, a sample of relative intensities, and the scans' medians."""
    atlas, samples, medians = np.zeros((np.prod(ATLAS_SHAPE), len(KNOTS))), [], []
    for scan in scans[:MAX_SCAN_COUNT]:
        image, labels, body = scan.read()
        medians.append(_get_median(image))
        is_interior = ndimage.binary_erosion(body, border_value=1)
        indices = np.argwhere(is_interior if is_interior.any() else np.ones_like(body))
        indices = indices[:: len(indices) // MAX_VOXEL_COUNT + 1]
        samples.append(image[tuple(indices.T)] / medians[-1])
        cells = np.ravel_multi_index(tuple((indices * ATLAS_SHAPE // image.shape).T), ATLAS_SHAPE)
        is_tissue = labels[tuple(indices.T)] == 0
        np.add.at(atlas, cells[is_tissue], _expand_basis(samples[-1][is_tissue]))
    return atlas / len(medians), (np.concatenate(samples), medians)


def _expand_basis(values: np.ndarray) -> np.ndarray:
    """Return the weight of each knot in the linear interpolation of `values`."""
    return np.stack([np.interp(values, KNOTS, row) for row in np.eye(len(KNOTS))], axis=-1)


def _get_median(intensities: np.ndarray) -> float:
    return float(np.median(intensities[intensities >= min(AIR_THRESHOLD, intensities.max())])) or 1.0
