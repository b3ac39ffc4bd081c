"""The metrics of one predicted mask against its reference.

If both masks are empty, the overlap scores are 1, and if one is, they are 0. In both cases the distances are
undefined (`None`), never 0.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from oncoslice.evaluation.surfaces import SurfaceKind, compute_surface_distances
from oncoslice.imaging.geometry import get_bounding_box


@dataclass(frozen=True)
class Metrics:
    """The metrics of one case and structure. The field names are columns of `scores.csv`."""

    reference_ml: float
    predicted_ml: float | None
    """`None` when there is no usable prediction."""
    overlap_ml: float = 0.0
    dice: float = 0.0
    jaccard: float = 0.0
    surface_dice: float = 0.0
    hd95_mm: float | None = None
    assd_mm: float | None = None
    volume_error_ml: float | None = None
    """Predicted minus reference."""
    volume_error_percent: float | None = None
    reference_lesions: int = 0
    found_lesions: int = 0
    """Reference lesions that the prediction overlaps."""
    predicted_lesions: int = 0
    true_lesions: int = 0
    """Predicted lesions that overlap the reference."""
    lesion_recall: float | None = None
    lesion_precision: float | None = None
    continuity: float | None = None
    reference_continuity: float | None = None


def compute_dice(reference: np.ndarray, prediction: np.ndarray) -> float:
    """Return the Dice score of two boolean arrays on one grid, which is 1 if both are empty.

    Args:
        reference: The reference mask.
        prediction: The predicted mask.

    Returns:
        A score from 0 to 1.
    """
    total = np.count_nonzero(reference) + np.count_nonzero(prediction)
    return float(2 * np.count_nonzero(reference & prediction) / total) if total else 1.0


def compute_metrics(
    reference: np.ndarray,
    prediction: np.ndarray,
    spacing: tuple[float, ...],
    tolerance_mm: float = 1.0,
    surface: SurfaceKind = "area",
    slice_axis: int = 0,
) -> Metrics:
    """Compute all metrics of a prediction.

    Args:
        reference: A 3D boolean array.
        prediction: A boolean array on the same grid.
        spacing: The voxel size in mm along each array axis.
        tolerance_mm: The tolerance of surface Dice.
        surface: The definition of the surface.
        slice_axis: The array axis for slice continuity.

    Returns:
        The metrics.
    """
    box = get_occupied_box(reference | prediction)
    reference, prediction = np.ascontiguousarray(reference[box]), np.ascontiguousarray(prediction[box])
    overlap = reference & prediction
    actual, predicted, overlap_count = (int(np.count_nonzero(m)) for m in (reference, prediction, overlap))
    voxel_ml = float(np.prod(spacing)) / 1000
    has_surfaces = actual and predicted
    distances = compute_surface_distances(reference, prediction, spacing, surface) if has_surfaces else None
    score = compute_dice(reference, prediction)
    reference_lesions, detected_count = _count_lesions(reference, overlap)
    predicted_lesions, true_count = _count_lesions(prediction, overlap)
    return Metrics(
        reference_ml=actual * voxel_ml,
        predicted_ml=predicted * voxel_ml,
        overlap_ml=overlap_count * voxel_ml,
        dice=score,
        jaccard=score / (2 - score),
        surface_dice=distances.compute_surface_dice(tolerance_mm) if distances else score,
        hd95_mm=distances.compute_hausdorff(95) if distances else None,
        assd_mm=distances.compute_assd() if distances else None,
        volume_error_ml=(predicted - actual) * voxel_ml,
        volume_error_percent=100 * (predicted - actual) / actual if actual else None,
        reference_lesions=reference_lesions,
        found_lesions=detected_count,
        predicted_lesions=predicted_lesions,
        true_lesions=true_count,
        lesion_recall=detected_count / reference_lesions if reference_lesions else None,
        lesion_precision=true_count / predicted_lesions if predicted_lesions else None,
        continuity=compute_continuity(prediction, slice_axis),
        reference_continuity=compute_continuity(reference, slice_axis),
    )


def compute_continuity(mask: np.ndarray, axis: int) -> float | None:
    """Return the mean Dice of adjacent slices along `axis` within the mask, or `None` for one slice.

    Args:
        mask: A 3D boolean array.
        axis: The array axis of the slices.

    Returns:
        The mean, or `None` if fewer than two slices are occupied.
    """
    slices = np.moveaxis(mask, axis, 0)
    areas = np.count_nonzero(slices, axis=(1, 2))
    occupied = np.flatnonzero(areas)
    if len(occupied) < 2:
        return None
    span = slice(occupied[0], occupied[-1])
    overlap_count = np.count_nonzero(slices[:-1] & slices[1:], axis=(1, 2))[span]
    total = (areas[:-1] + areas[1:])[span]
    return float(np.mean(2 * overlap_count[total > 0] / total[total > 0]))


def get_occupied_box(mask: np.ndarray) -> tuple[slice, ...]:
    """Return the bounding box of the non-zero voxels, or that of the first voxel if there are none.

    Args:
        mask: A 3D array.

    Returns:
        A slice per array axis.
    """
    return get_bounding_box(mask) or (slice(0, 1),) * 3


def label_lesions(mask: np.ndarray) -> tuple[np.ndarray, int]:
    """Return the labels and the count of the 26-connected components of `mask`.

    Args:
        mask: A 3D boolean array.

    Returns:
        The label array and the component count.
    """
    return ndimage.label(mask, np.ones((3, 3, 3), bool))


def _count_lesions(mask: np.ndarray, overlap: np.ndarray) -> tuple[int, int]:
    """Return the number of lesions in `mask`, and the number that intersect `overlap`."""
    box = get_occupied_box(mask)
    labels, count = label_lesions(mask[box])
    return count, int(np.count_nonzero(np.bincount(labels[overlap[box]])))
