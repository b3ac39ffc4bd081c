"""The radiographic part of the RANO response. Steroids, clinical state and confirmation are not assessed."""

from dataclasses import dataclass

from oncoslice.glioma.lesions import MIN_LESION_ML

PROGRESSION, STABLE = "progressive disease", "stable disease"
PARTIAL, COMPLETE = "partial response", "complete response"
MIN_MEASURABLE_MM = 10.0
PRODUCT_LIMITS = (0.5, 1.25)
"""The ratios of summed diameter products for a partial response and for progression (RANO 2010)."""
VOLUME_LIMITS = (0.35, 1.4)
"""The volume ratios of a sphere at `PRODUCT_LIMITS`."""
MIN_NONMEASURABLE_GROWTH_ML = 1.0
"""Disease that is not measurable progresses only if it also grows by this volume."""


@dataclass(frozen=True)
class TumorBurden:
    """The enhancing tumor at one time point. `product_mm2` is summed over the measurable lesions."""

    volume_ml: float
    product_mm2: float


def classify_response(
    current: TumorBurden, baseline: TumorBurden, nadir: TumorBurden, has_new_lesion: bool, by_volume: bool
) -> str:
    """Classify the response at a time point.

    Args:
        current: The burden at the time point.
        baseline: The burden that a response is measured against.
        nadir: The smallest earlier burden, which progression is measured against.
        has_new_lesion: Whether an enhancing lesion has appeared.
        by_volume: Whether to compare volumes instead of diameter products.

    Returns:
        The category. Without measurable disease at baseline, the best one is `STABLE`.
    """
    size, baseline_size, nadir_size = (
        burden.volume_ml if by_volume else burden.product_mm2 for burden in (current, baseline, nadir)
    )
    response_ratio, progression_ratio = VOLUME_LIMITS if by_volume else PRODUCT_LIMITS
    is_clear = current.product_mm2 > 0 or (by_volume and size - nadir_size >= MIN_NONMEASURABLE_GROWTH_ML)
    if has_new_lesion or (is_clear and size >= progression_ratio * nadir_size - 1e-9):
        return PROGRESSION
    if not baseline.product_mm2 or size > response_ratio * baseline_size + 1e-9:
        return STABLE
    return COMPLETE if current.volume_ml < MIN_LESION_ML else PARTIAL


def compute_percent_change(before: float | None, after: float | None) -> float | None:
    """Compute a relative change.

    Args:
        before: The earlier value.
        after: The later value.

    Returns:
        The percentage, which is positive for growth. `None` if a value is `None` or `before` is 0.
    """
    return round(100 * (after - before) / before, 4) if before and after is not None else None
