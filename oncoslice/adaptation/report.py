"""The results of `adapt`: a comparison of the domains, the stages, and the model on some target scans."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from oncoslice.adaptation import verdict as verdicts
from oncoslice.adaptation.constants import CORRECTIONS, CURVES, METHODS, PREVIEW, STAGES
from oncoslice.adaptation.figures import draw_stage_curves
from oncoslice.adaptation.plan import AdaptationPlan
from oncoslice.adaptation.request import AdaptRequest
from oncoslice.adaptation.selection import find_best_stage, is_unadapted
from oncoslice.core.warnings import TaskWarning
from oncoslice.imaging.geometry import Grid, get_foreground_points
from oncoslice.inference.predictor import segment_images
from oncoslice.models.model import read_model
from oncoslice.reports.charts import open_chart
from oncoslice.reports.overlay import SliceView, draw_overlay_figure
from oncoslice.results import Cell, Figure, Result, Table
from oncoslice.training.curves import save_live_image
from oncoslice.training.dataset_validation import PERCENTILES
from oncoslice.training.inputs import read_inputs
from oncoslice.training.workspace import StageRecord

PREVIEW_CASE_COUNT = 3
SUGGESTED_CASE_COUNT = 3


def build_check_result(plan: AdaptationPlan, warnings: list[TaskWarning]) -> Result:
    """Compare the intensity distributions of the source and target domains.

    Args:
        plan: Plan with both domains.
        warnings: Warnings to include.

    Returns:
        A result with a table and a figure of the relative intensity percentiles.
    """
    figures: list[Figure] = []
    columns = [PERCENTILES]
    caption = "Intensities of the non-zero voxels, relative to each scan's 99th percentile: median and range."
    with open_chart(figures, caption) as (axis,):
        for title, domain in ("Source", plan.source), ("Target", plan.target):
            values = np.array([case.first_scan.percentiles for case in domain.cases])
            values = values - np.minimum(values[:, :1], 0)
            values = values / np.maximum(values[:, -1:], 1e-12)
            columns.append(np.median(values, axis=0))
            axis.plot(PERCENTILES, columns[-1], label=f"{title}: {domain.input.name}")
            axis.fill_between(PERCENTILES, values.min(axis=0), values.max(axis=0), alpha=0.2)
        axis.set(xlabel="Percentile", ylabel="Relative intensity")
        axis.legend()
    rows: list[tuple[Cell, ...]] = list(map(tuple, np.column_stack(columns).round(3).tolist()))
    return Result(
        title="Source and target",
        finding=f"{len(plan.source.cases)} source and {len(plan.target.cases)} target scans can be used. "
        f"The plan: {METHODS[plan.method]}, on {plan.sampling.describe()}.",
        tables={
            "intensities": Table("Median relative intensities", ("Percentile", "Source", "Target"), rows)
        },
        figures=figures,
        warnings=warnings,
        settings={**plan.get_resume_settings(), "refinement": plan.labeling.refinement},
    )


def build_paused_result(
    plan: AdaptationPlan, stages: Sequence[StageRecord], warnings: list[TaskWarning], directory: Path
) -> Result:
    """Report a run that stopped before its first student, and write its curves.

    Args:
        plan: The plan.
        stages: The finished stages.
        warnings: The run's warnings.
        directory: The model's directory.

    Returns:
        The result.
    """
    result, curves = build_check_result(plan, warnings), draw_stage_curves(stages)
    save_live_image(directory / CURVES, curves.image)
    columns = "stage", "steps", "minutes", "pseudo_labeled_scans", "corrected_scans", "median_pseudo_label_ml"
    keys = "labeled_scans", "corrected_scans", "median_ml"
    rows = [(s["name"], s["curve"][-1]["step"], s["seconds"] / 60, *map(s.get, keys)) for s in stages]
    previews = [Figure("Training samples and their labels", p.read_bytes()) for p in directory.glob(PREVIEW)]
    review = verdicts.create_review_table(plan, stages)
    tables = {"candidates": verdicts.create_candidate_table(stages), "review": review}
    names = [str(row[0]) for row in review.rows]
    return replace(
        result,
        title="Adaptation",
        finding=f"Paused, with a teacher in {STAGES}/teacher. Add clicks, or put corrected masks of target "
        f"cases in {CORRECTIONS}, and run again without the pause.{_suggest_cases(names)}",
        measurements={"method": plan.method, "stages": list(stages), "review_order": names},
        tables={key: table for key, table in tables.items() if table.rows}
        | {"stages": Table("Stages", columns, rows), **result.tables},
        figures=[curves, *previews, *result.figures],
    )


def build_adaptation_result(
    plan: AdaptationPlan, stages: Sequence[StageRecord], warnings: list[TaskWarning], request: AdaptRequest
) -> Result:
    """Report a finished run: its stages as for a paused one, and the model on the first target scans.

    Args:
        plan: The plan.
        stages: The finished stages.
        warnings: The run's warnings. One is added if the adaptation has failed.
        request: Provides the model's directory and the inference options.

    Returns:
        The result.
    """
    model, name, views = read_model(request.directory), plan.target.input.name, []
    for case in plan.target.cases[:PREVIEW_CASE_COUNT]:
        images = read_inputs(case.case, {name: plan.target.input}, [])
        prediction = segment_images(model, images, replace(request.options, quality="fast")).segmentation
        points = get_foreground_points(prediction.labels)
        center = np.median(points if len(points) else Grid.from_image(prediction.labels).get_corners(), 0)
        views.append(SliceView(images[name], prediction, "axial", center.tolist()))
    verdict = verdicts.create_verdict(plan, stages)
    warnings += verdicts.collect_warnings(verdict)
    result = build_paused_result(plan, stages, warnings, request.directory)
    result.figures.insert(0, draw_overlay_figure([views], "The model on the first target scans"))
    finding = f"'{model.card.name}' segments {', '.join(plan.structures.names)} on {name}."
    finding += f" {verdicts.describe_accuracy(plan, verdict)}"
    if verdict:
        sentences = (verdict.reason, finding) if verdict.outcome == "failed" else (finding, verdict.reason)
        finding = " ".join(sentences) + _suggest_cases(result.measurements["review_order"])
    result.measurements["selection"] = verdict and asdict(verdict)
    return replace(result, finding=finding, model=model.card.get_provenance())


def describe_training_data(plan: AdaptationPlan, stages: Sequence[StageRecord]) -> str:
    """Describe the data and the duration of an adaptation.

    Args:
        plan: Plan with both domains.
        stages: Records of the finished stages, at least one.

    Returns:
        The card's `trained_on` text.
    """
    stage = find_best_stage(stages)
    text = f"{len(plan.source.cases)} labeled {plan.source.input.name} scans"
    if is_unadapted(plan, stage["name"]):
        return f"{text} of a user's, with no adaptation."
    steps = sum(s["curve"][-1]["step"] for s in stages[: stages.index(stage) + 1])
    corrected_count, clicked_count = stage.get("corrected_scans"), stage.get("clicked_scans")
    return (
        f"{text} and {len(plan.target.cases)} unlabeled {plan.target.input.name} scans of a user's, by "
        f"{METHODS[plan.method]}, for {steps} steps."
        + (f" The user corrected the pseudo-labels of {corrected_count}." if corrected_count else "")
        + (f" The user clicked in {clicked_count}." if clicked_count else "")
    )


def _suggest_cases(names: Sequence[str]) -> str:
    return f" Check these target cases first: {', '.join(names[:SUGGESTED_CASE_COUNT])}." if names else ""
