"""Plausible ranges of the predicted volumes. `Testing/benchmarks/residual_tumor.py` calibrates them."""

from collections.abc import Mapping

import numpy as np

from oncoslice.evaluation.request import RESIDUAL_THRESHOLD_ML
from oncoslice.glioma.compartments import CAVITY, CORE, ENHANCING, FLAIR, SEGMENTS
from oncoslice.glioma.study import StudyRecord

PARTS = {
    **{key: (key,) for key in (ENHANCING, CORE, FLAIR, CAVITY)},
    "tumor_core": (ENHANCING, CORE, "tumor_core"),
    "whole_tumor": (ENHANCING, CORE, FLAIR, "tumor_core", "whole_tumor", "tumor"),
}
"""For each reported volume, the keys of `SEGMENTS` that it comprises."""
LIKELY, POSSIBLE = 0.75, 0.25
"""The probabilities above which a voxel counts toward the lower and the upper bound."""
MARGINS = {ENHANCING: 1.24, CORE: 1.0, FLAIR: 1.05, CAVITY: 1.46, "tumor_core": 1.38, "whole_tumor": 1.06}
"""The factors by which the bounds are widened, for the errors that a network is confident about."""
OFFSETS_ML = dict.fromkeys(PARTS, 0.1) | {CORE: 0.5}
"""Subtracted from the lower bounds, because a volume this small can be a false positive as a whole."""
LABEL_MARGIN = 1.25
"""Replaces the probabilities of a model that has none."""
HIDDEN_TUMOR_ML = 0.5
"""The enhancing volume that is assumed to be possibly invisible with faint contrast or without a T1."""
BLOOD_ML = 5.0
"""The enhancing volume that is assumed to be possibly blood if the model has no T1."""
EDIT_TOLERANCE_ML, EDIT_TOLERANCE_FRACTION = 0.02, 0.05
"""A volume that an edit changes by less than either keeps its range."""
MIN_AGREEMENT = 0.3
"""An outline is uncertain if its likely volume is less than this fraction of its possible volume."""


def compute_volume_bounds(
    probabilities: Mapping[int, np.ndarray], volumes_ml: Mapping[str, float | None], voxel_ml: float
) -> dict[str, tuple[float, float]]:
    """Compute the likely and the possible volume of each compartment.

    Args:
        probabilities: The probability of each label value. It is empty if the model has none.
        volumes_ml: The volumes of the predicted labels, by key of `PARTS`.
        voxel_ml: The volume of a voxel of `probabilities`.

    Returns:
        For each measured volume, two volumes in mL that enclose it.
    """
    bounds = {}
    for key, volume_ml in volumes_ml.items():
        if volume_ml is None:
            continue
        arrays = [
            probabilities[value] for part in PARTS[key] if (value := SEGMENTS[part].value) in probabilities
        ]
        if arrays:
            probability = sum(arrays[1:], arrays[0])
            low, high = (np.count_nonzero(probability > level) * voxel_ml for level in (LIKELY, POSSIBLE))
            bounds[key] = min(float(low), volume_ml), max(float(high), volume_ml)
        else:
            bounds[key] = volume_ml / LABEL_MARGIN, volume_ml * LABEL_MARGIN
    return bounds


def compute_range(key: str, bounds: tuple[float, float], blood_ml: float, omitted_ml: float) -> list[float]:
    """Compute the plausible range of a volume.

    Args:
        key: A key of `PARTS`.
        bounds: Its result of `compute_volume_bounds`.
        blood_ml: The predicted enhancing tumor that may be blood.
        omitted_ml: The enhancing tumor that the prediction may omit.

    Returns:
        The low and the high end in mL.
    """
    low_ml, high_ml = (bounds[0] - blood_ml, bounds[1] + omitted_ml) if ENHANCING in PARTS[key] else bounds
    low_ml = max(low_ml / MARGINS[key] - OFFSETS_ML[key], 0.0)
    return [round(low_ml, 6), round(high_ml * MARGINS[key], 6)]


def compute_agreement(bounds: Mapping[str, tuple[float, float]]) -> float | None:
    """Compute the agreement of the volume bounds of the enhancing and the whole tumor.

    Args:
        bounds: The (low, high) volumes in mL by compartment key.

    Returns:
        The lowest ratio low / high among those of the two that are measurable, or `None` if neither is.
    """
    pairs = [bounds[key] for key in (ENHANCING, "whole_tumor") if key in bounds]
    return min((round(low / high, 3) for low, high in pairs if high > RESIDUAL_THRESHOLD_ML), default=None)


def get_current_range(study: StudyRecord, key: str, volume_ml: float | None) -> list[float] | None:
    """Return the predicted volume range of a compartment, if it still applies.

    Args:
        study: Record with the predicted volumes and ranges.
        key: Compartment key.
        volume_ml: Current volume, or `None` if it was not measured.

    Returns:
        [low, high] in mL, extended to include `volume_ml`. `None` if `volume_ml` is `None` or comes from
        the user's mask or edit.
    """
    predicted_ml = study.predicted_volumes_ml.get(key)
    if predicted_ml is None or volume_ml is None:
        return None
    if abs(volume_ml - predicted_ml) > max(EDIT_TOLERANCE_ML, EDIT_TOLERANCE_FRACTION * predicted_ml):
        return None
    low, high = study.predicted_ranges_ml[key]
    return [min(low, volume_ml), max(high, volume_ml)]
