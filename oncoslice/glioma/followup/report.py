"""The finding, warnings and tables of a follow-up."""

from typing import Any

from oncoslice.core.warnings import TaskWarning
from oncoslice.glioma.columns import CHANGE, LESION_COLUMNS, list_rows
from oncoslice.glioma.compartments import ENHANCING
from oncoslice.glioma.followup.response import PROGRESSION, STABLE
from oncoslice.glioma.study import StudyRecord
from oncoslice.results import Table

MAX_FLAIR_GROWTH_PERCENT = 40.0
MESSAGES = {
    "radiographic_response": "The response covers enhancing tumor only, and treatment effects can look like "
    "progression. RANO also weighs non-enhancing tumor, steroids, clinical state and a confirming scan.",
    "response_criteria_differ": "Volume and diameters give different responses. Check both outlines.",
    "small_new_lesion": "A new lesion is under 10 mm in a diameter. Check that it is tumor.",
    "flair_growth": f"The FLAIR hyperintensity has grown by over {MAX_FLAIR_GROWTH_PERCENT:.0f}%, which may "
    "be non-enhancing progression.",
    "mixed_outlines": "One time point has your mask and the other a prediction. Where the scans differ, the "
    "change includes the difference between the two ways of outlining.",
    "no_measurable_disease": "The prior scan has no lesion of 10 by 10 mm, so it cannot show a response.",
}
NOTICE_CODES = ("radiographic_response", "mixed_outlines", "no_measurable_disease")


def format_followup_finding(measured: dict[str, Any]) -> str:
    """Format the headline of a follow-up.

    Args:
        measured: The result's measurements.

    Returns:
        Sentences with the response and the change of the enhancing tumor.
    """
    volume_ml, change = measured["volumes_ml"][ENHANCING], measured["change"]
    if volume_ml is None:
        return "Enhancing tumor was not measured, so there is no response."
    if change is None:
        reason = "The prior segmentation lacks it" if measured["study"]["prior"] else "There is no prior scan"
        return f"Enhancing tumor: {volume_ml:.2f} mL. {reason}, so no response is assessed."
    percent, count = change["enhancing_percent"], change["new_lesion_count"]
    details = "" if percent is None else f" ({percent:+.1f}%)"
    details += f" in {change['interval_days']} days" if change["interval_days"] else ""
    return (
        f"Radiographic response (RANO, imaging only): {change['response']}. Enhancing tumor: "
        f"from {change['prior_enhancing_ml']:.2f} to {volume_ml:.2f} mL{details}. "
        f"{count or 'No'} new lesion{'s' * (count > 1)}."
    )


def collect_followup_warnings(measured: dict[str, Any], study: StudyRecord) -> list[TaskWarning]:
    """Collect the warnings about a response.

    Args:
        measured: The result's measurements.
        study: The record of both studies.

    Returns:
        The applicable warnings and notices.
    """
    if not (study.prior and (change := measured["change"])):
        return []
    conditions = {
        "radiographic_response": True,
        "response_criteria_differ": change["response"] != change["response_by_diameters"],
        "small_new_lesion": any(m["status"] == "new" and not m["measurable"] for m in measured["lesions"]),
        "flair_growth": change["response"] != PROGRESSION
        and (change["flair_percent"] or 0) > MAX_FLAIR_GROWTH_PERCENT,
        "mixed_outlines": (study.source == "user") != (study.prior["source"] == "user"),
        "no_measurable_disease": change["response"] == STABLE and not change["prior_diameter_product_mm2"],
    }
    return [
        TaskWarning(code, MESSAGES[code], "info" if code in NOTICE_CODES else "warning")
        for code, applies in conditions.items()
        if applies
    ]


def build_followup_tables(measured: dict[str, Any], study: StudyRecord) -> dict[str, Table]:
    """Build the tables of a follow-up.

    Args:
        measured: The result's measurements.
        study: The record of both studies.

    Returns:
        The change, if there is a prior study, and the lesions.
    """
    change = Table(
        "Change since the prior scan", ("Measurement", "Value", "Unit"), list_rows(CHANGE, measured)
    )
    lesions = Table.from_records("Enhancing lesions", LESION_COLUMNS, measured["lesions"] or ())
    return ({"change": change} if study.prior else {}) | {"lesions": lesions}
