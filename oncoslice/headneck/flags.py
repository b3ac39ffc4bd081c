"""Flags for outlines that need a review: the folds disagree, the outline leaks, or the scan cuts it off."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from oncoslice.core.warnings import TaskWarning
from oncoslice.imaging.connected_components import fill_holes
from oncoslice.imaging.diameters import compute_convex_hull
from oncoslice.imaging.geometry import Grid, get_foreground_points, resample

FOLD_AGREEMENT_KEY = "OncoSlice.FoldAgreement"
"""The metadata key of an outline's mean Dice between the model's folds."""
CHECKS_KEY = "outline_checks"
"""The key in a result's settings of the scores of each computed outline."""
MIN_FOLD_AGREEMENT = 0.9
MAX_CONCAVITY = 0.5
"""The maximum fraction of an outline's convex hull that is outside the outline."""
MAX_AVID_SHELL_FRACTION, AVID_RATIO = 0.28, 0.7
"""The maximum fraction of the tissue 3 to 9 mm outside that reaches this ratio of the median SUV inside."""
SPACING_MM = 3.0
FLAG_LABELS = {
    "folds_disagree": "folds disagree",
    "lesion_leaks": "leakage",
    "lesion_at_scan_edge": "scan edge",
}
"""The text in the lesion table of each warning code."""


def score_outline(pet: sitk.Image, mask: sitk.Image, fold_agreement: float | None) -> dict[str, Any]:
    """Score an outline that a model or a threshold computed.

    Args:
        pet: The PET in SUVbw.
        mask: The outline, non-empty.
        fold_agreement: The mean Dice between the model's folds, if it has several.

    Returns:
        An item of the settings' `CHECKS_KEY`. Its `signature` identifies the outline until it is edited.
    """
    points = get_foreground_points(mask)
    limits = np.array([points.min(axis=0) - 4 * SPACING_MM, points.max(axis=0) + 4 * SPACING_MM])
    grid = Grid.from_points(limits, [SPACING_MM] * 3)
    inside = sitk.GetArrayFromImage(resample(mask, grid, labels=True)) > 0
    inside[tuple(np.rint(grid.to_indices(points[len(points) // 2])).astype(int)[::-1])] = True  # Never empty.
    suv, filled = sitk.GetArrayFromImage(resample(pet, grid)), fill_holes(inside)
    shell = ndimage.binary_dilation(filled, iterations=3) & ~ndimage.binary_dilation(filled)
    return {
        "signature": _compute_signature(mask),
        "fold_agreement": fold_agreement,
        "concavity": round(float(1 - filled.sum() / compute_convex_hull(filled, np.ones(3)).volume), 3),
        "avid_shell_fraction": round(float((suv[shell] >= AVID_RATIO * np.median(suv[inside])).mean()), 3),
    }


def flag_lesion(
    name: str, mask: sitk.Image, grids: Sequence[Grid], checks: Sequence[Mapping[str, Any]]
) -> list[TaskWarning]:
    """Flag one lesion.

    Args:
        name: The lesion's name in messages.
        mask: Its non-empty mask.
        grids: The grids of the scans.
        checks: The results of `score_outline`. None of them applies to a drawn or edited lesion.

    Returns:
        Warnings with the codes of `FLAG_LABELS`.
    """
    signature, warnings = _compute_signature(mask), []
    for check in [check for check in checks if np.allclose(check["signature"], signature, 0, 0.011)][-1:]:
        if (agreement := check["fold_agreement"]) is not None and agreement < MIN_FOLD_AGREEMENT:
            message = f"The model's folds disagree on {name} (Dice {agreement:.2f}). Check its outline."
            warnings.append(TaskWarning("folds_disagree", message))
        if check["concavity"] > MAX_CONCAVITY or check["avid_shell_fraction"] > MAX_AVID_SHELL_FRACTION:
            message = f"{name} has no clear border, so its outline may leak into other tissue or miss tumor."
            warnings.append(TaskWarning("lesion_leaks", message))
    if any(_touches_edge(mask, grid) for grid in grids):
        message = f"{name} reaches the edge of the scan, so it may be larger than measured."
        warnings.append(TaskWarning("lesion_at_scan_edge", message))
    return warnings


def _compute_signature(mask: sitk.Image) -> list[float]:
    """Return the volume in mm^3 and the centroid in LPS."""
    points = get_foreground_points(mask)
    return [
        round(float(value), 2) for value in (len(points) * np.prod(mask.GetSpacing()), *points.mean(axis=0))
    ]


def _touches_edge(mask: sitk.Image, grid: Grid) -> bool:
    """Return whether a voxel center of `mask` is in or beyond the outermost voxels of `grid`."""

    def reaches_edge(points: np.ndarray) -> bool:
        indices = grid.to_indices(points)
        return bool((indices < 0.5).any() or (indices > np.subtract(grid.size, 1.5)).any())

    return reaches_edge(Grid.from_image(mask).get_corners()) and reaches_edge(get_foreground_points(mask))
