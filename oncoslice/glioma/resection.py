"""Evidence of surgery, extent of resection, and the RANO resect class (Karschnia et al. 2023)."""

from oncoslice.evaluation.detection import has_residual
from oncoslice.evaluation.request import RESIDUAL_THRESHOLD_ML
from oncoslice.glioma.study import StudyRecord

RANO_NAMES = {
    "1": "supramaximal resection",
    "2A": "complete resection",
    "1 or 2A": "complete or supramaximal resection",
    "2B": "near total resection",
    "3A": "subtotal resection",
    "3B": "partial resection",
    "4": "biopsy",
}
MAX_GROWTH_FACTOR = 1.25
"""Two segmentations of an unchanged tumor can differ by this factor."""
MIN_CAVITY_ML, MIN_ADDED_CAVITY_ML = 2.0, 0.5
MIN_PREDICTED_EXTENT_PERCENT = 70.0
"""A smaller reduction can come from a pre-op mask that includes necrosis, or from the model's error."""


def compute_extent_of_resection(preop_ml: float | None, postop_ml: float) -> float | None:
    """Compute the relative reduction of the tumor volume.

    Args:
        preop_ml: Volume before surgery, or `None` if unknown.
        postop_ml: Volume after surgery.

    Returns:
        The reduction in percent, negative for growth, or `None` without a pre-op tumor.
    """
    if preop_ml is None or not has_residual(preop_ml):
        return None
    return 100 * (preop_ml - postop_ml) / preop_ml


def classify_resection(
    enhancing_ml: float, core_ml: float | None, flair_ml: float | None, extent: float | None
) -> str:
    """Determine the RANO resect class.

    Args:
        enhancing_ml: The volume of enhancing tumor.
        core_ml: The volume of non-enhancing core, if measured.
        flair_ml: The volume of FLAIR hyperintensity, if measured. It includes edema, so it is only an upper
            bound of the non-enhancing tumor.
        extent: The extent of resection in percent, if measured.

    Returns:
        A key of `RANO_NAMES`.
    """
    if has_residual(enhancing_ml):
        if extent is not None and extent <= 0:
            return "4"
        return "3B" if has_residual(enhancing_ml, 5) else "3A" if has_residual(enhancing_ml, 1) else "2B"
    if core_ml is not None and has_residual(core_ml, 5):
        return "2A"
    if core_ml is None or flair_ml is None or has_residual(core_ml + flair_ml, 5):
        return "1 or 2A"
    return "1"


def list_possible_classes(
    low_ml: float, high_ml: float, core_ml: float | None, flair_ml: float | None, preop_ml: float | None
) -> list[str]:
    """List the results of `classify_resection` for a range of enhancing volumes.

    Args:
        low_ml: Lower bound of the residual enhancing volume.
        high_ml: Upper bound of the residual enhancing volume.
        core_ml: Non-enhancing core volume, or `None` if unknown.
        flair_ml: FLAIR abnormality volume, or `None` if unknown.
        preop_ml: Tumor volume before surgery, or `None` if unknown.

    Returns:
        The distinct RANO resect classes, in order of increasing volume.
    """
    limits = [limit + 1e-5 for limit in (RESIDUAL_THRESHOLD_ML, 1, 5) if low_ml <= limit < high_ml]
    classes = (
        classify_resection(volume_ml, core_ml, flair_ml, compute_extent_of_resection(preop_ml, volume_ml))
        for volume_ml in (low_ml, *limits, high_ml)
    )
    return list(dict.fromkeys(classes))


def has_grown(preop_ml: float | None, enhancing_ml: float) -> bool:
    """Return whether there is clearly more enhancing tumor than before surgery.

    Args:
        preop_ml: Tumor volume before surgery, or `None` if unknown.
        enhancing_ml: Enhancing volume after surgery.

    Returns:
        True above `MAX_GROWTH_FACTOR` times `preop_ml`, or above 1 mL if `preop_ml` is negligible. False
        if `preop_ml` is `None`.
    """
    if preop_ml is None:
        return False
    return enhancing_ml > (MAX_GROWTH_FACTOR * preop_ml if has_residual(preop_ml) else 1.0)


def is_surgery_evident(study: StudyRecord, enhancing_ml: float, cavity_ml: float | None) -> bool:
    """Decide whether a segmentation shows a resection.

    Args:
        study: The stored context of the segmentation.
        enhancing_ml: Its volume of enhancing tumor.
        cavity_ml: Its cavity volume, or `None` if it has no cavity segment.

    Returns:
        True if there is a cavity or the tumor has shrunk, unless the tumor has clearly grown.
    """
    enhancing_ml += study.roi_excluded_ml or 0  # The pre-op volume is not restricted to the region.
    if has_grown(study.preop_volume_ml, enhancing_ml):
        return False
    return _has_cavity(study, cavity_ml) or _has_shrunk(study, enhancing_ml)


def _has_cavity(study: StudyRecord, cavity_ml: float | None) -> bool:
    if cavity_ml is None:
        # Stored results that predate the detection, and have no cavity label, keep their class.
        return study.cavity_detected is not False
    if study.source == "user":
        return cavity_ml > 0 or bool(study.cavity_detected)
    predicted_ml = study.predicted_cavity_ml or 0
    is_erased = cavity_ml < min(MIN_CAVITY_ML, predicted_ml / 2)
    return cavity_ml >= predicted_ml + MIN_ADDED_CAVITY_ML or bool(study.cavity_detected and not is_erased)


def _has_shrunk(study: StudyRecord, enhancing_ml: float) -> bool:
    if (extent := compute_extent_of_resection(study.preop_volume_ml, enhancing_ml)) is None:
        return False
    if study.source == "user":
        return extent >= 0
    # Registration ties a pre-op scan to this patient. A pre-op mask alone could include edema.
    is_corroborated = "preop_t1ce" in study.inputs_given or study.cavity_detected is not False
    return is_corroborated and extent >= MIN_PREDICTED_EXTENT_PERCENT
