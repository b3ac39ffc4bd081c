"""Scores every case of the reference. A case without a usable prediction gets the worst scores."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import starmap
from typing import Any

import numpy as np

from oncoslice.core.errors import InputError
from oncoslice.core.parallel import map_in_threads
from oncoslice.core.progress import Progress
from oncoslice.core.warnings import TaskWarning
from oncoslice.datasets.cases import format_list
from oncoslice.evaluation.masks import MaskSet, PackedMask, get_common_grid, get_slice_axis
from oncoslice.evaluation.metrics import Metrics, compute_metrics
from oncoslice.evaluation.request import Scoring
from oncoslice.evaluation.targets import Target
from oncoslice.imaging.connected_components import remove_small_components
from oncoslice.imaging.geometry import Grid, compute_overlap_fraction, is_subgrid

DISTANCE_METRICS = ("hd95_mm", "assd_mm")
METRIC_TITLES = {
    "dice": "Dice",
    "jaccard": "Jaccard",
    "surface_dice": "Surface Dice",
    "hd95_mm": "HD95 (mm)",
    "assd_mm": "ASSD (mm)",
    "reference_ml": "Reference volume (mL)",
    "predicted_ml": "Predicted volume (mL)",
    "volume_error_ml": "Volume error (mL)",
    "volume_error_percent": "Volume error (%)",
    "lesion_recall": "Lesion recall",
    "lesion_precision": "Lesion precision",
    "continuity": "Slice continuity",
    "reference_continuity": "Slice continuity of the reference",
}


@dataclass(frozen=True)
class Score:
    """The metrics of one structure in one case, and the error if the prediction was unusable."""

    case: str
    target: str
    metrics: Metrics
    diagonal_mm: float
    """The diagonal of the scan, which is the distance of a missed structure in means and tests."""
    error: str | None = None
    fold: str | None = None
    first_case: str | None = None
    """The first case of the same patient, if known."""

    @property
    def patient(self) -> str:
        """The name that the cases of one patient share."""
        return self.first_case or self.case

    def get_value(self, metric: str) -> float | None:
        """Return `metric` for a mean or a test. If one mask is empty, a distance is the scan's diagonal.

        Args:
            metric: A field name of `Metrics`.

        Returns:
            The value, or `None` if undefined.
        """
        value: float | None = getattr(self.metrics, metric)
        both_empty = self.metrics.reference_ml == self.metrics.predicted_ml == 0
        return self.diagonal_mm if value is None and metric in DISTANCE_METRICS and not both_empty else value

    def to_row(self) -> dict[str, Any]:
        """Return the row of `scores.csv`."""
        status = "failed" if self.error else "ok"
        columns = {"case": self.case, "target": self.target, "status": status, "error": self.error}
        columns |= {"fold": self.fold, **asdict(self.metrics)}
        return {**columns, "diagonal_mm": self.diagonal_mm, "first_case": self.first_case}

    @classmethod
    def from_row(cls, row: Mapping[str, Any]) -> "Score":
        """Restore a score from the result of `to_row`.

        Args:
            row: The values by column name.

        Returns:
            The score.
        """
        metrics = Metrics(**{name: row[name] for name in Metrics.__dataclass_fields__})
        details = row["diagonal_mm"], row["error"], row["fold"], row.get("first_case")
        return cls(row["case"], row["target"], metrics, *details)


def check_grids(reference: MaskSet, other: MaskSet, warnings: list[TaskWarning]) -> None:
    """Compare the grids of each case. A mask that does not overlap its reference becomes an error.

    Args:
        reference: The reference masks. Contours without a scan are rasterized in place.
        other: The masks to compare, which are updated likewise.
        warnings: Receives the cases that need resampling.
    """
    resampled_cases = []
    for case in [case for case in reference.masks if case in other.masks]:
        expected = reference.masks[case] = reference.masks[case].rasterize_on(other.masks[case], warnings)
        actual = other.masks[case] = other.masks[case].rasterize_on(expected, warnings)
        grid_pairs = (expected.grid, actual.grid), (actual.grid, expected.grid)
        if any(starmap(is_subgrid, grid_pairs)):
            continue
        if any(starmap(compute_overlap_fraction, grid_pairs)) or not (expected.present and actual.present):
            resampled_cases.append(case)
        else:
            other.errors[case] = f"the {other.role} is on another grid, outside the {reference.role}'s"
            del other.masks[case]
    if resampled_cases:
        cases = format_list(resampled_cases, 100)
        message = f"The {other.role} is on another grid than the {reference.role} in {cases}."
        warnings.append(TaskWarning("mask_resampled", f"{message} It was resampled in physical space."))


def score_cases(
    reference: MaskSet, prediction: MaskSet, targets: Sequence[Target], scoring: Scoring, progress: Progress
) -> list[Score]:
    """Score all cases of the reference in parallel.

    Args:
        reference: The reference masks.
        prediction: The predicted masks.
        targets: The structures to score.
        scoring: The metric settings.
        progress: Receives progress updates.

    Returns:
        A score for each case and target.

    Raises:
        InputError: The masks of a case are too far apart to fit the size limit.
    """
    diagonals = _estimate_scan_diagonals(reference, prediction)

    def score_case(case: str) -> list[Score]:
        truth, predicted = reference.masks[case], prediction.masks.get(case)
        error = None if predicted else prediction.errors.get(case, f"there is no {prediction.role}")
        try:
            grid = get_common_grid([truth, predicted or truth])
        except InputError as cause:
            raise InputError(f"{case}: {cause}") from cause
        diagonal = max(diagonals[case], float(np.linalg.norm(grid.spacing * grid.size)))
        metrics = {target.name: _measure(truth, predicted, target, grid, scoring) for target in targets}
        first_case = reference.patients.get(case)
        return [Score(case, *item, diagonal, error, first_case=first_case) for item in metrics.items()]

    scores: list[Score] = []
    for index, case_scores in enumerate(map_in_threads(score_case, list(reference.masks))):
        progress(index / len(reference.masks), "Scoring")
        scores += case_scores
    return scores


def _estimate_scan_diagonals(reference: MaskSet, prediction: MaskSet) -> dict[str, float]:
    """Return each case's scan diagonal in mm. Either mask may be cropped, so the larger one counts.

    If both are cropped, the median of the other cases is used, or the largest mask if all are cropped.
    """
    diagonals, uncropped = {}, {}
    for case in reference.masks:
        masks = [mask_set.masks[case] for mask_set in (reference, prediction) if case in mask_set.masks]
        diagonals[case] = max(mask.diagonal_mm for mask in masks)
        if not all(mask.is_cropped for mask in masks):
            uncropped[case] = diagonals[case]
    default = float(np.median([*uncropped.values()])) if uncropped else max(diagonals.values(), default=0)
    return {case: uncropped.get(case, max(diagonal, default)) for case, diagonal in diagonals.items()}


def _measure(
    truth: PackedMask, predicted: PackedMask | None, target: Target, grid: Grid, scoring: Scoring
) -> Metrics:
    reference = truth.select(target.reference, grid)
    prediction = predicted.select(target.prediction, grid) if predicted else np.zeros_like(reference)
    spacing = tuple(grid.spacing[::-1].tolist())
    prediction = remove_small_components(prediction, scoring.min_voxels)
    axis = get_slice_axis(grid)
    metrics = compute_metrics(reference, prediction, spacing, scoring.tolerance_mm, scoring.surface, axis)
    if predicted:
        return metrics
    failure = Metrics(metrics.reference_ml, predicted_ml=None, lesion_recall=metrics.lesion_recall)
    return replace(failure, reference_lesions=metrics.reference_lesions)
