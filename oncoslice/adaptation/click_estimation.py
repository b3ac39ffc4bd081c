"""The extent of a clicked structure, from the correction network and the source's sizes."""

from collections.abc import Sequence

import numpy as np
import SimpleITK as sitk
from scipy import ndimage
from scipy.special import expit

from oncoslice.adaptation.prior import StructurePrior
from oncoslice.corrections.network import MODEL_DIRECTORY, ErrorPrediction
from oncoslice.corrections.scans import GuideScans
from oncoslice.imaging.geometry import Grid
from oncoslice.inference.layout import Layout

LOGIT_OFFSET = 2.5
"""Where nothing is outlined yet, an improbable voxel still raises the expected Dice score."""


def get_network_grid(image: sitk.Image, layout: Layout) -> Grid:
    """Locate a network's input in the patient.

    Args:
        image: The scan.
        layout: Its mapping to the network's input.

    Returns:
        The grid whose arrays have the shape and the axis order of that input.
    """
    grid, order = Grid.from_image(image), list(layout.axes.order)
    indices = np.vstack([np.zeros(3), np.eye(3)[::-1]])
    indices = (indices + 0.5) * layout.cropped_shape / layout.shape - 0.5 + [s.start for s in layout.box]
    indices = np.where(layout.axes.flipped, np.take(grid.size[::-1], order) - 1 - indices, indices)
    origin, *neighbors = grid.to_points(indices[:, np.argsort(order)][:, ::-1])
    return Grid.from_axes(layout.shape[::-1], (np.array(neighbors) - origin).T, origin)


def estimate_clicked_structure(
    image: sitk.Image, grid: Grid, point: np.ndarray, prior: StructurePrior, is_bright: bool
) -> np.ndarray:
    """Estimate which voxels belong to the structure at a point.

    The correction network alone leaks into adjacent fluid, so its logits fall with the distance from the
    click, and the volume is limited to one standard deviation above the source's median.

    Args:
        image: The scan.
        grid: The grid of the result.
        point: The click in LPS mm.
        prior: Provides the structure's size.
        is_bright: Whether the structure is brighter than the median tissue.

    Returns:
        The (z, y, x) probabilities.
    """
    scans = GuideScans("hyperintense" if is_bright else "hypointense", image)
    prediction = ErrorPrediction(scans, [], grid, [(point, 1)], MODEL_DIRECTORY)
    distances_mm = _compute_distances(grid.size[::-1], grid.to_indices(point)[::-1], grid.spacing[::-1])
    logits = ndimage.gaussian_filter(prediction.compute_logits(grid), 0.6)
    logits += LOGIT_OFFSET - (distances_mm / prior.radius_mm) ** 2
    logits[distances_mm > prediction.radius_mm] = -20
    max_count = int(1000 * prior.median_ml * np.exp(prior.log_volume_sigma) / grid.spacing.prod())
    threshold = np.sort(logits, axis=None)[-min(max_count + 1, logits.size)]
    is_adjacent = distances_mm <= max(prior.radius_mm / 4, grid.spacing.max())
    return np.asarray(np.maximum(expit(logits - max(threshold, 0)), 0.9 * is_adjacent), np.float32)


def _compute_distances(shape: Sequence[int], center: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    z, y, x = np.ix_(*(((np.arange(n) - c) * s) ** 2 for n, c, s in zip(shape, center, spacing, strict=True)))
    return np.asarray(np.sqrt(z + y + x), np.float32)
