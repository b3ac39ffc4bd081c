"""Patient-wise detection of residual tumor, decided by volume alone (Helland et al. 2023)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from oncoslice.evaluation.request import RESIDUAL_THRESHOLD_ML
from oncoslice.evaluation.statistics import (
    Estimate,
    Patients,
    bootstrap_interval,
    compute_ratio,
    estimate_mean,
)


def has_residual(volume_ml: float, threshold_ml: float = RESIDUAL_THRESHOLD_ML) -> bool:
    """Return whether a volume exceeds the threshold, after rounding away floating-point error.

    Args:
        volume_ml: The volume in mL.
        threshold_ml: The threshold in mL.

    Returns:
        True if the volume is greater.
    """
    return round(float(volume_ml), 6) > threshold_ml


@dataclass(frozen=True)
class Detection:
    """The confusion matrix and statistics of patient-wise detection."""

    threshold_ml: float
    true_positives: int
    false_negatives: int
    true_negatives: int
    false_positives: int
    recall: Estimate
    precision: Estimate
    specificity: Estimate
    balanced_accuracy: Estimate
    dsc_p: Estimate
    """Mean Dice over the patients whose reference is positive."""
    dsc_tp: Estimate
    """Mean Dice over the patients who are positive in both reference and prediction."""


def score_detection(
    reference_ml: Sequence[float],
    predicted_ml: Sequence[float | None],
    dice: Sequence[float],
    threshold_ml: float = RESIDUAL_THRESHOLD_ML,
    patients: Patients = None,
) -> Detection:
    """Score the classification of patients by their residual volume.

    Args:
        reference_ml: The reference volume of each case.
        predicted_ml: The predicted volume of each case. `None` is a failure, and is misclassified.
        dice: The Dice score of each case.
        threshold_ml: A larger volume is positive.
        patients: The patient of each case.

    Returns:
        The counts, and the statistics with their intervals.
    """
    actual = np.array([has_residual(volume, threshold_ml) for volume in reference_ml], dtype=bool)
    pairs = zip(actual, predicted_ml, strict=True)
    predicted = np.array([not a if ml is None else has_residual(ml, threshold_ml) for a, ml in pairs], bool)
    true_positive, true_negative, scores = actual & predicted, ~actual & ~predicted, np.asarray(dice, float)

    def estimate_dice(selected: np.ndarray) -> Estimate:
        return estimate_mean(scores[selected], None if patients is None else np.asarray(patients)[selected])

    return Detection(
        threshold_ml,
        true_positives=int(true_positive.sum()),
        false_negatives=int((actual & ~predicted).sum()),
        true_negatives=int(true_negative.sum()),
        false_positives=int((predicted & ~actual).sum()),
        recall=bootstrap_interval([true_positive, actual], compute_ratio, patients),
        precision=bootstrap_interval([true_positive, predicted], compute_ratio, patients),
        specificity=bootstrap_interval([true_negative, ~actual], compute_ratio, patients),
        balanced_accuracy=bootstrap_interval(
            [true_positive, actual, true_negative, ~actual],
            lambda sums: (compute_ratio(sums[:2]) + compute_ratio(sums[2:])) / 2,
            patients,
        ),
        dsc_p=estimate_dice(actual),
        dsc_tp=estimate_dice(true_positive),
    )
