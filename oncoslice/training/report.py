"""The results of `train`: a summary of the data set, and the validation with its curves and cost."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from oncoslice.core.warnings import TaskWarning
from oncoslice.reports.charts import open_chart
from oncoslice.results import Cell, Figure, Result, Table
from oncoslice.training.constants import NETWORKS
from oncoslice.training.cost import Cost
from oncoslice.training.curves import draw_curves
from oncoslice.training.dataset_validation import PERCENTILES, SCANNER_KEYWORDS, CaseStatistics
from oncoslice.training.plan import TrainingPlan
from oncoslice.training.validation import with_validation_metrics
from oncoslice.training.workspace import TrainingRecord


def build_check_result(plan: TrainingPlan, warnings: list[TaskWarning]) -> Result:
    """Summarize the data set and the split of a training plan.

    Args:
        plan: Plan to summarize.
        warnings: Warnings to include.

    Returns:
        A result with the data set's tables and intensity figures.
    """
    return Result(
        title="Data set",
        finding=f"{len(plan.cases)} cases can be used. The plan: {NETWORKS[plan.card.network.architecture]}, "
        f"on {plan.sampling.describe()}.",
        tables=_build_dataset_tables(plan),
        figures=_draw_intensities(plan.original_cases),
        warnings=warnings,
        settings=plan.get_resume_settings(),
    )


def build_training_result(
    plan: TrainingPlan,
    scores: Result,
    record: TrainingRecord,
    cost: Cost,
    hardware: str,
    warnings: list[TaskWarning],
) -> Result:
    """Combine the validation, the curves, the cost and the summary of the data set.

    Args:
        plan: The plan that was trained.
        scores: The evaluation of the validation cases.
        record: The finished run.
        cost: The network's size and memory use.
        hardware: Describes the processes, device and data type.
        warnings: The run's warnings. They replace those of `scores`, which would repeat them.

    Returns:
        The result of the run.
    """
    card, curves = with_validation_metrics(plan, scores, record.folds), [f["curve"] for f in record.folds]
    steps, seconds = (sum(curve[-1][key] for curve in curves) for key in ("step", "seconds"))
    costs: dict[str, Cell] = {
        "network": NETWORKS[card.network.architecture],
        "parameters": cost.parameter_count,
        "steps": steps,
        "training_minutes": seconds / 60,
        "seconds_per_step": seconds / steps,
        "inference_seconds_per_case": float(np.mean([fold["inference_seconds"] for fold in record.folds])),
        "training_memory_mb": cost.training_memory_mb,
        "hardware": hardware,
    }
    cost_table = Table("Parameters, time and memory", tuple(costs), [tuple(costs.values())])
    return replace(
        scores,
        title="Training",
        finding=f"Trained '{card.name}', and validated it on held-out patients. {scores.finding}",
        measurements={**scores.measurements, "cost": costs, "curves": curves},
        tables={**scores.tables, "cost": cost_table, **_build_dataset_tables(plan)},
        figures=[draw_curves(curves), *scores.figures, *_draw_intensities(plan.original_cases)],
        warnings=warnings,
        model=card.get_provenance(),
        settings={**record.settings, **scores.settings},
    )


def _build_dataset_tables(plan: TrainingPlan) -> dict[str, Table]:
    cases, fold_numbers = plan.original_cases, plan.fold_numbers
    scanner_table = Table("Data set: scanners", ("input", "fact", "value", "cases", "percent"), [])
    scan_table = Table("Data set: scans", ("input", "measure", "least", "median", "mean", "most"), [])
    label_table = Table("Data set: labels", ("structure", "cases", "least_ml", "median_ml", "most_ml"), [])
    for name in cases[0].scans:
        scans = [case.scans[name] for case in cases]
        for key in SCANNER_KEYWORDS:
            counts = Counter(scan.scanner[key] or "not stated" for scan in scans)
            if key == "manufacturer" or set(counts) != {"not stated"}:
                for value, count in counts.most_common():
                    scanner_table.rows.append((name, key, value, count, 100 * count / len(cases)))
        measures: dict[tuple[str, str], list[Any]] = {
            ("size (voxels)", " x "): [scan.size for scan in scans],
            ("spacing (mm)", " x "): [scan.spacing for scan in scans],
            ("intensity (1st, 50th, 99th percentile)", ", "): [s.percentiles[[0, 7, -1]] for s in scans],
        }
        for (measure, separator), values in measures.items():
            summaries = (reduce(values, axis=0) for reduce in (np.min, np.median, np.mean, np.max))
            scan_table.rows.append(
                (name, measure, *(separator.join(f"{v:.4g}" for v in s) for s in summaries))
            )
    for name, volumes in zip(plan.structures.names, plan.structures.volumes_ml.T, strict=True):
        volumes = volumes[volumes > 0]
        label_table.rows.append((name, len(volumes), *np.percentile(volumes, (0, 50, 100)).tolist()))
    split_table = Table("Split", ("case", "patient", "validated_in_fold"), [])
    split_table.rows.extend((c.case.name, c.case.patient, fold_numbers.get(c.case.name)) for c in plan.cases)
    tables = {"data_scanners": scanner_table, "data_scans": scan_table, "data_labels": label_table}
    return tables | {"split": split_table}


def _draw_intensities(cases: Sequence[CaseStatistics]) -> list[Figure]:
    figures: list[Figure] = []
    caption = "Intensity distributions of the non-zero voxels, a line for each case."
    with open_chart(figures, caption, len(cases[0].scans)) as axes:
        for axis, name in zip(axes, cases[0].scans, strict=True):
            values = np.array([case.scans[name].percentiles for case in cases])
            # One line with NaN separators draws faster than a line per case.
            line = np.pad(values, ((0, 0), (0, 1)), constant_values=np.nan).ravel()
            axis.plot(np.tile([*PERCENTILES, np.nan], len(cases)), line, lw=0.7, alpha=0.7)
            axis.set(title=name, xlabel="Percentile", ylabel="Intensity")
            if values[:, -1].max() > 10 * values[:, -1].min() and values.min() > 0:
                axis.set_yscale("log")
                axis.yaxis.set_major_formatter("{x:g}")
    return figures
