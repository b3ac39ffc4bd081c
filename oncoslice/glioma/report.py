"""The finding, the warnings and the tables of a result."""

from typing import Any

from oncoslice.core.warnings import TaskWarning
from oncoslice.evaluation.detection import has_residual
from oncoslice.evaluation.request import RESIDUAL_THRESHOLD_ML
from oncoslice.glioma.columns import LOCATION, list_rows
from oncoslice.glioma.compartments import CAVITY, ENHANCING, FLAIR, SEGMENTS
from oncoslice.glioma.followup.report import (
    build_followup_tables,
    collect_followup_warnings,
    format_followup_finding,
)
from oncoslice.glioma.resection import RANO_NAMES, has_grown
from oncoslice.glioma.study import TITLES, StudyRecord
from oncoslice.glioma.uncertainty import MIN_AGREEMENT
from oncoslice.results import Cell, Table

RESULT_TITLES = {
    "postop": "Early post-operative glioma",
    "preop": "Pre-operative glioma",
    "followup": "Glioma at follow-up",
}
SOURCES = {"model": "The model's", "edited": "The model's, edited by the user", "user": "The user's mask"}
MESSAGES = {
    "starter_model": "This is a starter model, not validated on real early post-operative scans.",
    "surgery_not_evident": "The scans show no surgery. Check that the stage and the inputs are right.",
    "borderline": "The result is borderline: the enhancing volume may lie on either side of a class limit.",
    "uncertain_outline": "The model is uncertain about much of its outline. Check it on the scans.",
    "missing_t1": "No pre-contrast T1 was used, so blood may have been classified as tumor.",
    "flair_estimated": "The model had no FLAIR or T2, so the FLAIR hyperintensity is only an estimate.",
    "preop_inputs_unused": "The pre-op inputs were used for the extent of resection only, not by the model.",
    "no_preop_tumor": f"No extent of resection: the pre-op tumor is at most {RESIDUAL_THRESHOLD_ML} mL.",
    "negative_extent": "There is more enhancing tumor after surgery than before. The scans may be swapped.",
}
COMPLETE_CLASSES = ("1", "1 or 2A", "2A")
NOTICE_CODES = ("starter_model", "flair_estimated", "preop_inputs_unused")


def format_finding(measured: dict[str, Any]) -> str:
    """Format the headline of a result.

    Args:
        measured: The result's measurements.

    Returns:
        Sentences with the volumes, the classification of the resection or the response, and the location.
    """
    text = format_followup_finding(measured) if measured["stage"] == "followup" else _format_volumes(measured)
    if location := measured["location"]:
        crossing = ", across the midline" * location["crosses_midline"]
        foci = f", {location['focus_count']} foci" * (location["focus_count"] > 1)
        text += f" Location: {location['side']} {location['main_region']}{crossing}{foci}."
    return text


def _format_volumes(measured: dict[str, Any]) -> str:
    volumes = measured["volumes_ml"]
    if measured["residual_tumor"] is None:
        keys = [key for key in ("whole_tumor", "tumor_core", ENHANCING) if volumes[key] is not None]
        text = " ".join(f"{SEGMENTS[key].name}: {volumes[key]:.1f} mL." for key in keys)
        missing = "Enhancing tumor was not measured, so there is no classification. "
        return (missing + text).strip() if measured["stage"] == "postop" else text or "No tumor was measured."
    is_small = measured["borderline"] and 0 < volumes[ENHANCING] <= 2 * RESIDUAL_THRESHOLD_ML
    amount = f"{volumes[ENHANCING]:.3f} mL" if is_small else f"{volumes[ENHANCING]:.2f} mL"
    if not measured["surgery_evident"]:
        preop_ml = measured["study"]["preop_volume_ml"]
        reason = "no resection cavity was found"
        if round(volumes[CAVITY] or 0, 2):
            reason = "the region labeled as cavity does not look like a resection"
        if has_grown(preop_ml, volumes[ENHANCING]):
            reason = (
                f"there is more enhancing tumor than before surgery ({preop_ml:.2f} mL). The pre-op and "
                "post-op inputs may be swapped"
            )
        return (
            f"No evidence of surgery, so no RANO class or extent of resection: {reason}. "
            f"Enhancing tumor: {amount}."
        )
    classes, extent = measured["possible_rano_classes"], measured["extent_of_resection_percent"]
    classification = "Residual tumor" if measured["residual_tumor"] else "Gross total resection"
    if len(classes) > 1 and classes[0] in COMPLETE_CLASSES:
        classification = "Borderline, residual tumor is neither confirmed nor excluded"
    elif measured["borderline"]:
        classification += " (borderline)"
    sentences = [f"{classification}: {amount} of enhancing tumor{_format_range(measured)}."]
    if extent is not None:
        sentences.append(f"Extent of resection: {extent:.1f}%.")
    if len(classes) == 1:
        sentences.append(f"RANO resect class {classes[0]} ({RANO_NAMES[classes[0]]}).")
    else:
        *others, last = " or ".join(classes).split(" or ")
        sentences.append(f"The RANO resect class is undecided: {', '.join(others)} or {last}.")
    if unexplained_ml := measured["unexplained_enhancement_ml"]:
        sentences.append(f"Another {unexplained_ml:.2f} mL at the resection site may be enhancing tumor.")
    if has_residual(excluded_ml := measured["study"]["roi_excluded_ml"] or 0):
        sentences.append(f"{excluded_ml:.2f} mL outside the region of interest is not counted.")
    return " ".join(sentences)


def _format_range(measured: dict[str, Any]) -> str:
    bounds = measured["volume_ranges_ml"][ENHANCING]
    return (
        f" (plausible range {bounds[0]:.2f} to {bounds[1]:.2f} mL)" if bounds and bounds[1] >= 0.005 else ""
    )


def collect_warnings(measured: dict[str, Any], study: StudyRecord) -> list[TaskWarning]:
    """Collect the warnings that depend on the measurements or on the inputs.

    Args:
        measured: The result's measurements.
        study: Record of the inputs and the model.

    Returns:
        The applicable warnings and notices.
    """
    used, extent = {*study.inputs_used}, measured["extent_of_resection_percent"]
    has_preop, agreement = study.preop_volume_ml is not None, study.outline_agreement
    has_t1 = "t1" in (study.inputs_given if study.source == "user" else used)
    conditions = {
        "starter_model": study.starter,
        "surgery_not_evident": measured["surgery_evident"] is False,
        "borderline": measured["borderline"] and measured["surgery_evident"],
        "uncertain_outline": study.source == "model" and agreement is not None and agreement < MIN_AGREEMENT,
        "missing_t1": study.stage == "postop" and not has_t1,
        "flair_estimated": used and measured["volumes_ml"][FLAIR] is not None and not used & {"flair", "t2"},
        "preop_inputs_unused": used and has_preop and not used & {"preop_t1ce", "preop_mask"},
        "no_preop_tumor": has_preop and measured["surgery_evident"] and extent is None,
        "negative_extent": extent is not None and extent < 0,
    }
    warnings = [
        TaskWarning(code, MESSAGES[code], "info" if code in NOTICE_CODES else "warning")
        for code, applies in conditions.items()
        if applies
    ]
    if has_residual(excluded_ml := study.roi_excluded_ml or 0):
        message = (
            f"{excluded_ml:.2f} mL of enhancing tumor lies outside the region of interest and is ignored."
        )
        warnings.append(TaskWarning("tumor_outside_roi", message))
    has_subtraction = "t1" in study.inputs_given and all(w.code != "t1_has_contrast" for w in study.notes)
    if components := measured["unexplained_enhancement"]:
        evidence = "enhances on the T1 subtraction" if has_subtraction else "is bright on the T1ce"
        position = ", ".join(f"{value:.0f}" for value in components[0]["center_ras_mm"])
        message = (
            f"{measured['unexplained_enhancement_ml']:.2f} mL at the resection site {evidence}, but is not "
            f"segmented as enhancing tumor. Most is near RAS {position} mm ({components[0]['side']})."
        )
        # It is a reason for review if it could change the class, or is a large part of the tumor.
        is_relevant = measured["borderline"] or (
            measured["unexplained_enhancement_ml"] > measured["volumes_ml"][ENHANCING] / 2
        )
        warnings.append(TaskWarning("unexplained_enhancement", message, "warning" if is_relevant else "info"))
    return warnings + collect_followup_warnings(measured, study)


def build_tables(measured: dict[str, Any], study: StudyRecord) -> dict[str, Table]:
    """Build the tables of a result.

    Args:
        measured: The result's measurements.
        study: Record of the inputs and the model.

    Returns:
        The tables by file name, without an extension.
    """
    postop = study.stage == "postop"
    rows: list[tuple[Cell, ...]] = [
        (SEGMENTS[key].name, ml, "mL") for key, ml in measured["volumes_ml"].items()
    ]
    if postop:
        rows += [
            ("Evidence of surgery", measured["surgery_evident"], ""),
            ("Residual tumor", measured["residual_tumor"], ""),
            ("Borderline call", measured["borderline"], ""),
            ("Pre-op tumor", study.preop_volume_ml, "mL"),
            ("Pre-op tumor includes", study.preop_compartments, ""),
            ("Extent of resection", measured["extent_of_resection_percent"], "%"),
            ("RANO resect class", measured["rano_class"], ""),
            ("Possible RANO classes", "; ".join(measured["possible_rano_classes"] or ()) or None, ""),
            ("Input configuration", measured["configuration"], ""),
        ]
    if (unexplained_ml := measured["unexplained_enhancement_ml"]) is not None:
        rows.append(("Unexplained enhancement", unexplained_ml, "mL"))
    rows += [
        ("Inputs given", ", ".join(TITLES[name] for name in study.inputs_given), ""),
        ("Inputs the model used", ", ".join(TITLES[name] for name in study.inputs_used) or None, ""),
        ("Segmentation", SOURCES[study.source], ""),
        ("Model", study.model, ""),
        ("Validated on", study.validated_on, ""),
    ]
    tables = {"measurements": Table("Measurements", ("Measurement", "Value", "Unit"), rows)}
    if study.stage == "followup":
        followup = build_followup_tables(measured, study)
        tables = followup | tables if study.prior else tables | followup
    if study.atlas:
        rows = [row for row in list_rows(LOCATION, measured) if row[1:] != (0, "%")]
        tables["location"] = Table("Location", ("Measurement", "Value", "Unit"), rows)
    if study.predicted_ranges_ml:
        ranges: list[tuple[Cell, ...]] = [
            (
                SEGMENTS[key].name,
                measured["volumes_ml"][key],
                *(measured["volume_ranges_ml"][key] or (None, None)),
            )
            for key in study.predicted_ranges_ml
        ]
        columns = ("Compartment", "Volume (mL)", "Low (mL)", "High (mL)")
        tables["volume_ranges"] = Table("Plausible ranges", columns, ranges)
    if postop:
        tables["residual_pieces"] = _build_component_table(
            "Pieces of enhancing tumor", measured["residual_pieces"]
        )
    if study.unexplained_components:
        components = measured["unexplained_enhancement"]
        tables["unexplained_pieces"] = _build_component_table("Unexplained enhancement", components)
    return tables


def _build_component_table(title: str, components: list[dict[str, Any]] | None) -> Table:
    rows = [
        (index, c["volume_ml"], c["side"], *c["center_ras_mm"], c.get("region"))
        for index, c in enumerate(components or (), start=1)
    ]
    return Table(title, ("Piece", "Volume (mL)", "Side", "R (mm)", "A (mm)", "S (mm)", "Region"), rows)
