"""The retake list and the blur rates of a set of images, for one run and for a cohort."""

import math
import textwrap
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import pairwise
from statistics import NormalDist, median
from typing import Any

from oncoslice.blur.columns import IMAGE_COLUMNS, RATE_COLUMNS, RETAKE_COLUMNS
from oncoslice.core.deidentification import make_pseudonym
from oncoslice.core.task_spec import Measurement
from oncoslice.results import CohortCase, Figure, Table

type ImageRecord = Mapping[str, Any]

BIN_EDGES = {
    "compression_force_n": (60, 90, 120, 150),
    "thickness_mm": (40, 50, 60, 70),
    "exposure_time_ms": (500, 1000, 1500, 2000),
}
"""Fixed edges keep reports comparable. A bin includes its lower edge."""
NOT_RECORDED = "Not recorded"
MIN_CHART_IMAGES = 10
MAX_CHART_LABELS = 12


def encode_month(year: int, month: int) -> str:
    """Compute the digest under which a case stores a month, so that a cohort can order its cases' months.

    Args:
        year: The calendar year.
        month: The month, from 1 to 12.

    Returns:
        The digest.
    """
    return make_pseudonym("month", str(12 * year + month))


@cache
def _get_months_by_digest() -> dict[str, int]:
    """Placeholder dates, such as 1900-01-01, are outside this range."""
    return {encode_month(y, m): 12 * y + m for y in range(1971, 2100) for m in range(1, 13)}


def get_rank_key(image: ImageRecord) -> tuple[float, ...]:
    """Return the key that sorts images worst first: blurred ones by length, then the others by score.

    Args:
        image: The row of an assessed image.

    Returns:
        The sort key.
    """
    length = image.get("blur_length_mm") or 0
    return not image["blurred"], -length, -round(image["score"], 2), -image["blurred_area_percent"]


def build_quality_tables(images: Sequence[ImageRecord], *leading_columns: Measurement) -> dict[str, Table]:
    """Build the retake list and the table of blur rates.

    Args:
        images: The rows of the assessed images.
        *leading_columns: Further columns of `images`, with which the retake list begins.

    Returns:
        The tables "retakes" and "blur_rates".
    """
    retakes = sorted((image for image in images if image["blurred"]), key=get_rank_key)
    return {
        "retakes": Table.from_records(
            "Retake list, longest blur first", (*leading_columns, *RETAKE_COLUMNS), retakes
        ),
        "blur_rates": Table.from_records("Blur rate", RATE_COLUMNS, compute_rates(images)),
    }


def compute_rates(images: Sequence[ImageRecord]) -> list[dict[str, Any]]:
    """Compute the blur rate of all images, and by each factor that at least one image records.

    Args:
        images: The rows of the assessed images.

    Returns:
        A record with the keys of `RATE_COLUMNS` for each group.
    """
    rates = []
    for factor, keys in _assign_groups(images):
        groups = defaultdict(list)
        for key, image in zip(keys, images, strict=True):
            groups[key or (math.inf, NOT_RECORDED)].append(image)
        if any(keys):
            rates += [{"factor": factor, "group": k[1], **_summarize(groups[k])} for k in sorted(groups)]
    return rates


def _assign_groups(images: Sequence[ImageRecord]) -> Iterator[tuple[str, list[Any]]]:
    """Yield each factor, with each image's group as (sort order, label), or `None` if it is not recorded."""
    yield "All images", [(0, "All")] * len(images)
    devices = [image.get("device") for image in images]
    yield "Device", [device and (0, device) for device in devices]
    months = _assign_months(images)
    yield "Month", months
    if len({*devices} - {None}) > 1 and len({*months} - {None}) > 1:
        pairs = zip(devices, months, strict=True)
        yield "Device and month", [d and m and (m[0], f"{d}, {m[1]}") for d, m in pairs]
    for column, edges in BIN_EDGES.items():
        labels = [f"<{edges[0]}", *(f"{low} to <{high}" for low, high in pairwise(edges)), f"≥{edges[-1]}"]
        bins, values = list(enumerate(labels)), (image.get(column) for image in images)
        yield IMAGE_COLUMNS[column].heading, [value and bins[bisect_right(edges, value)] for value in values]
    for column in ("view", "operator"):
        yield IMAGE_COLUMNS[column].heading, [image.get(column) and (0, image[column]) for image in images]


def _assign_months(images: Sequence[ImageRecord]) -> list[tuple[int, str] | None]:
    """Months are numbered from the first one, unless every dated image has its date as an identifier."""
    months = [_get_months_by_digest().get(image.get("month_digest", "")) for image in images]
    pairs, first = list(zip(months, images, strict=True)), min(filter(None, months), default=0)
    has_dates = all(image.get("date") for month, image in pairs if month)
    return [
        (month, image["date"][:7] if has_dates else f"Month {month - first + 1}") if month else None
        for month, image in pairs
    ]


def _summarize(images: Sequence[ImageRecord]) -> dict[str, Any]:
    count, blurred_count = len(images), sum(image["blurred"] for image in images)
    z = NormalDist().inv_cdf(0.975)
    center = (blurred_count + z**2 / 2) / (count + z**2)
    margin = z * math.sqrt(blurred_count * (1 - blurred_count / count) + z**2 / 4) / (count + z**2)
    lengths = [length for image in images if (length := image.get("blur_length_mm"))]
    return {
        "images": count,
        "images_blurred": blurred_count,
        "blurred_percent": round(100 * blurred_count / count, 2),
        "ci_low_percent": abs(round(100 * (center - margin), 2)),
        "ci_high_percent": round(100 * (center + margin), 2),
        "median_blur_length_mm": round(median(lengths), 3) if lengths else None,
    }


def draw_rate_charts(images: Sequence[ImageRecord]) -> list[Figure]:
    """Chart the blur rate by each factor that has several groups.

    Args:
        images: The rows of the assessed images.

    Returns:
        One figure, or none for fewer than `MIN_CHART_IMAGES` images.
    """
    factors = defaultdict(list)
    for rate in compute_rates(images):
        if rate["group"] != NOT_RECORDED and rate["factor"] != "Device and month":
            factors[rate["factor"]].append(rate)
    charted = {factor: rates for factor, rates in factors.items() if len(rates) > 1}
    figures: list[Figure] = []
    if len(images) < MIN_CHART_IMAGES or not charted:
        return figures
    from oncoslice.reports.charts import open_chart  # It loads matplotlib.

    caption = "Blur rate with its 95% confidence interval. Labels give the blurred and the assessed images."
    with open_chart(figures, caption, len(charted)) as panels:
        for axes, (factor, rates) in zip(panels, charted.items(), strict=True):
            rows, step = range(len(rates)), math.ceil(len(rates) / MAX_CHART_LABELS)
            axes.hlines(rows, *([rate[f"ci_{end}_percent"] for rate in rates] for end in ("low", "high")))
            axes.plot([rate["blurred_percent"] for rate in rates], rows, "o", clip_on=False)
            labels = [
                f"{textwrap.fill(rate['group'], 20)}: {rate['images_blurred']}/{rate['images']}"
                for rate in rates
            ]
            axes.set_yticks(rows[::step], labels[::step])
            axes.set(title=factor, xlabel="Blurred images (%)", xlim=(0, None), ylim=(len(rates) - 0.5, -0.5))
    return figures


def build_cohort_tables(cases: Sequence[CohortCase]) -> dict[str, Table]:
    """Build a cohort's retake list and blur rates.

    Args:
        cases: The finished cases.

    Returns:
        The tables by file name.
    """
    return build_quality_tables(_list_images(cases), Measurement("case", "Case"))


def draw_cohort_figures(cases: Sequence[CohortCase]) -> list[Figure]:
    """Chart a cohort's blur rates.

    Args:
        cases: The finished cases.

    Returns:
        The result of `draw_rate_charts`.
    """
    return draw_rate_charts(_list_images(cases))


def _list_images(cases: Sequence[CohortCase]) -> list[ImageRecord]:
    """The first release wrote a view as "L CC"."""
    return [
        image | {"case": case.name, "view": (image["view"] or "").replace(" ", "") or None}
        for case in cases
        for image in case.measurements["images"]
        if image["status"] == "ok"
    ]
