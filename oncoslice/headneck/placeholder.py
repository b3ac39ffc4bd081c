"""The result of a cohort's case without points, whose lesions a reviewer clicks."""

from dataclasses import replace

from oncoslice.core.task_spec import PLACEHOLDER_KEY
from oncoslice.core.warnings import TaskWarning
from oncoslice.headneck.tables import build_tables
from oncoslice.results import Result

MESSAGE = "Not outlined yet. Open the case in HeadNeckSeg's review, click its lesions, and accept it."


def convert_to_placeholder(result: Result) -> Result:
    """Mark a result as not measured, so that its case does not count as free of lesions.

    Args:
        result: A result with an empty segmentation.

    Returns:
        A copy whose counts and totals are `None`, with a warning that flags it for review.
    """
    measured = result.measurements
    measurements = measured | {
        "lesion_count": None,
        "total": dict.fromkeys(measured["total"]),
        "roles": {role: dict.fromkeys(values) for role, values in measured["roles"].items()},
    }
    return replace(
        result,
        finding="Not outlined yet.",
        measurements=measurements,
        tables=build_tables(measurements),
        warnings=[*result.warnings, TaskWarning("not_outlined", MESSAGE)],
        settings=result.settings | {PLACEHOLDER_KEY: True},
    )
