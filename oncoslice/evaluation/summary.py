"""The statistics of one target over all cases, each with its interval."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from oncoslice.evaluation import statistics
from oncoslice.evaluation.detection import Detection, score_detection
from oncoslice.evaluation.scores import DISTANCE_METRICS, METRIC_TITLES, Score
from oncoslice.evaluation.statistics import MIN_INTERVAL_CASES, Estimate
from oncoslice.evaluation.tables import create_table
from oncoslice.results import Table

COMPARABLE_METRICS = ("dice", "jaccard", "surface_dice", *DISTANCE_METRICS)
AVERAGED_METRICS = (*COMPARABLE_METRICS, "volume_error_ml", "continuity", "reference_continuity")
DETECTION_TITLES = {
    "dsc_p": "DSC-P",
    "dsc_tp": "DSC-TP",
    "recall": "Patient-wise recall",
    "precision": "Patient-wise precision",
    "specificity": "Patient-wise specificity",
    "balanced_accuracy": "Balanced accuracy",
}


@dataclass(frozen=True)
class SummaryRow:
    """One statistic. `cases` is the number of cases that it is based on."""

    title: str
    estimate: Estimate
    cases: int
    sd: float | None = None
    median: float | None = None
    across_folds: Estimate | None = None

    def to_json(self) -> dict[str, Any]:
        """Return the entry of `report.json`."""
        folds = {"across_folds": asdict(self.across_folds)} if self.across_folds else {}
        return {**asdict(self.estimate), "sd": self.sd, "median": self.median, "cases": self.cases, **folds}


def summarize_detection(scores: Sequence[Score], threshold_ml: float) -> Detection:
    """Return the patient-wise detection statistics of `scores`.

    Args:
        scores: The score of each case.
        threshold_ml: The volume in mL that a positive exceeds.

    Returns:
        The statistics.
    """
    metrics = [score.metrics for score in scores]
    volumes = [m.reference_ml for m in metrics], [m.predicted_ml for m in metrics]
    return score_detection(*volumes, [m.dice for m in metrics], threshold_ml, [s.patient for s in scores])


def summarize(scores: Sequence[Score], threshold_ml: float) -> dict[str, SummaryRow]:
    """Compute the statistics of one target.

    Args:
        scores: The target's score in each case.
        threshold_ml: A larger volume is positive in detection.

    Returns:
        The statistics by key. With several folds, each that has an interval also has one across folds.
    """
    rows = _compute_rows(scores, threshold_ml)
    folds = {score.fold for score in scores}
    if len(folds) < 2:
        return rows
    groups = ([score for score in scores if score.fold == fold] for fold in sorted(folds, key=str))
    fold_rows = [_compute_rows(group, threshold_ml) for group in groups]
    for key, row in rows.items():
        matches = [fold.get(key) or fold[key.removesuffix("_where_defined")] for fold in fold_rows]
        values = [match.estimate.value for match in matches if row.estimate.low is not None]
        rows[key] = replace(row, across_folds=statistics.estimate_across_folds(row.estimate.value, values))
    return rows


def tabulate_summaries(
    title: str, columns: tuple[str, ...], summaries: Mapping[str, Collection[SummaryRow]]
) -> Table:
    """Build a table with a row for each statistic.

    Args:
        title: The title, unless no statistic has an interval.
        columns: The columns. The first contains the keys of `summaries`.
        summaries: The statistics of each target or run.

    Returns:
        The table.
    """
    records = []
    for name, rows in summaries.items():
        for row in rows:
            folds = row.across_folds or Estimate(None)
            record = {columns[0]: name, "figure": row.title, "folds_low": folds.low, "folds_high": folds.high}
            records.append(record | row.to_json())
    if all(record["low"] is None for record in records):
        title = f"Summary. Intervals need at least {MIN_INTERVAL_CASES} patients whose scores differ"
    return create_table(title, columns, [tuple(record[column] for column in columns) for record in records])


def _summarize_mean(title: str, values: Sequence[float | None], patients: Sequence[str]) -> SummaryRow:
    defined = [value for value in values if value is not None]
    patients = [patient for patient, value in zip(patients, values, strict=True) if value is not None]
    sd = float(np.std(defined, ddof=1)) if len(defined) > 1 else None
    median = float(np.median(defined)) if defined else None
    return SummaryRow(title, statistics.estimate_mean(defined, patients), len(defined), sd, median)


def _compute_rows(scores: Sequence[Score], threshold_ml: float) -> dict[str, SummaryRow]:
    metrics, count = [score.metrics for score in scores], len(scores)
    rows, patients = {}, [score.patient for score in scores]
    for key in AVERAGED_METRICS:
        imputed, measured = [score.get_value(key) for score in scores], [getattr(m, key) for m in metrics]
        rows[key] = _summarize_mean(METRIC_TITLES[key], imputed, patients)
        if miss_count := measured.count(None) - imputed.count(None):
            title = f"{METRIC_TITLES[key]}, {miss_count} undefined taken as the image diagonal"
            rows[key] = replace(rows[key], title=title)
            rows[f"{key}_where_defined"] = _summarize_mean(
                f"{METRIC_TITLES[key]}, where defined", measured, patients
            )
    errors = [None if m.volume_error_ml is None else abs(m.volume_error_ml) for m in metrics]
    rows["absolute_volume_error_ml"] = _summarize_mean("Absolute volume error (mL)", errors, patients)

    pooled = {
        "aggregated_dice": [(2 * m.overlap_ml, m.reference_ml + (m.predicted_ml or 0)) for m in metrics],
        "lesion_recall": [(m.found_lesions, m.reference_lesions) for m in metrics],
        "lesion_precision": [(m.true_lesions, m.predicted_lesions) for m in metrics],
    }
    for key, terms in pooled.items():
        estimate = statistics.bootstrap_interval(np.array(terms).T, statistics.compute_ratio, patients)
        rows[key] = SummaryRow(METRIC_TITLES.get(key, "Aggregated Dice"), estimate, count)

    detection = summarize_detection(scores, threshold_ml)
    positives = detection.true_positives + detection.false_negatives
    predicted_positives = detection.true_positives + detection.false_positives
    sizes = positives, detection.true_positives, positives, predicted_positives, count - positives, count
    for (key, title), size in zip(DETECTION_TITLES.items(), sizes, strict=True):
        rows[key] = SummaryRow(title, getattr(detection, key), size)
    return rows
