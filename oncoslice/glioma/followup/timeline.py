"""The time points of each patient in a cohort, with the response against baseline and nadir."""

from collections.abc import Sequence
from typing import Any

from oncoslice.core.task_spec import Measurement
from oncoslice.glioma.compartments import ENHANCING
from oncoslice.glioma.followup.response import (
    COMPLETE,
    PARTIAL,
    PROGRESSION,
    STABLE,
    TumorBurden,
    classify_response,
    compute_percent_change,
)
from oncoslice.results import CohortCase, Figure, Table

COLUMNS = (
    Measurement("subject", "Patient", description="The name that a patient's time points share."),
    Measurement("case", "Case", description="The case of this time point."),
    Measurement("day", "Day", decimals=0, description="Days since the first study. Empty without dates."),
    Measurement("response", "Radiographic response", description="By volume, against baseline and nadir."),
    Measurement("enhancing_ml", "Enhancing tumor", "mL", description="After any correction."),
    Measurement("baseline_percent", "From baseline", "%", description="Volume change. Positive is growth."),
    Measurement("nadir_percent", "From nadir", "%", description="Change from the smallest earlier volume."),
    Measurement("new_lesion_count", "New lesions", decimals=0, description="Since the preceding study."),
    Measurement("is_baseline", "Baseline", description="Whether it is the patient's first time point."),
    Measurement("is_nadir", "Nadir", description="Whether it has the patient's smallest volume."),
    Measurement(
        "diameter_product_mm2", "Diameter products", "mm²", description="Sum over measurable lesions."
    ),
    Measurement("response_by_diameters", "Response by diameters", description="As RANO 2010 defines it."),
)
COLORS = {None: "#566070", COMPLETE: "#009e73", PARTIAL: "#56b4e9", STABLE: "#e6c200", PROGRESSION: "#d55e00"}
MAX_LABELED_SUBJECTS = 12


def compute_timelines(cases: Sequence[CohortCase]) -> dict[str, list[dict[str, Any]]]:
    """Assess each time point against the patient's first one, and against the smallest before it.

    Args:
        cases: The finished cases, with each patient's in chronological order.

    Returns:
        The records of `COLUMNS` by patient.
    """
    groups: dict[str, list[CohortCase]] = {}
    for case in cases:
        if case.subject and case.measurements.get("diameter_product_mm2") is not None:
            groups.setdefault(case.subject, []).append(case)
    return {
        subject: _compute_timeline(sorted(group, key=lambda c: c.day or 0))
        for subject, group in groups.items()
    }


def _compute_timeline(cases: list[CohortCase]) -> list[dict[str, Any]]:
    measured = [case.measurements for case in cases]
    burdens = [TumorBurden(m["volumes_ml"][ENHANCING], m["diameter_product_mm2"]) for m in measured]
    volumes_ml, records = [burden.volume_ml for burden in burdens], []
    for index, (case, burden) in enumerate(zip(cases, burdens, strict=True)):
        record: dict[str, Any] = {"subject": case.subject, "case": case.name, "day": case.day}
        record |= {"enhancing_ml": burden.volume_ml, "diameter_product_mm2": burden.product_mm2}
        record |= {"is_baseline": index == 0, "is_nadir": index == volumes_ml.index(min(volumes_ml))}
        if index:
            nadir = TumorBurden(min(volumes_ml[:index]), min(b.product_mm2 for b in burdens[:index]))
            new_count = (case.measurements["change"] or {}).get("new_lesion_count")
            record |= {
                "response": classify_response(burden, burdens[0], nadir, bool(new_count), True),
                "response_by_diameters": classify_response(burden, burdens[0], nadir, bool(new_count), False),
                "baseline_percent": compute_percent_change(volumes_ml[0], burden.volume_ml),
                "nadir_percent": compute_percent_change(nadir.volume_ml, burden.volume_ml),
                "new_lesion_count": new_count,
            }
        records.append(record)
    return records


def build_timeline_tables(cases: Sequence[CohortCase]) -> dict[str, Table]:
    """Build the table with a row for each time point.

    Args:
        cases: The finished cases of a cohort.

    Returns:
        The table `time_points`, unless no case is a time point.
    """
    records = [record for timeline in compute_timelines(cases).values() for record in timeline]
    title = "Time points, with the radiographic part of the RANO response"
    return {"time_points": Table.from_records(title, COLUMNS, records)} if records else {}


def draw_timelines(cases: Sequence[CohortCase]) -> list[Figure]:
    """Chart the enhancing volume of each patient over time.

    Args:
        cases: The finished cases of a cohort.

    Returns:
        One figure, unless no patient has two time points.
    """
    figures: list[Figure] = []
    if not (timelines := [records for records in compute_timelines(cases).values() if len(records) > 1]):
        return figures
    from oncoslice.reports.charts import open_chart  # Imports matplotlib.

    has_days = all(record["day"] is not None for records in timelines for record in records)
    with open_chart(
        figures, "Each patient's enhancing tumor over time, with the radiographic response."
    ) as axes:
        chart, points = axes[0], {response: list[tuple[float, float]]() for response in COLORS}
        for records in timelines:
            line = [(r["day"] if has_days else n, r["enhancing_ml"]) for n, r in enumerate(records, start=1)]
            chart.plot(*zip(*line, strict=True), color="#9aa3af", linewidth=1, zorder=1)
            for record, point in zip(records, line, strict=True):
                points[record.get("response")].append(point)
            if len(timelines) <= MAX_LABELED_SUBJECTS:
                chart.annotate(records[0]["subject"], line[-1], (5, 3), textcoords="offset points")
        for response, group in points.items():
            if group:
                label = (response or "baseline").capitalize()
                chart.scatter(*zip(*group, strict=True), color=COLORS[response], label=label, clip_on=False)
        chart.set(xlabel="Day" if has_days else "Time point", ylabel="Enhancing tumor (mL)", ylim=(0, None))
        chart.locator_params(axis="x", integer=True)
        chart.figure.legend(loc="outside upper center", ncols=3)
    return figures
