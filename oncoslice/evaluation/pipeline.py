"""Evaluates predictions against references: a data set, or a single segmentation."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

from oncoslice.core.errors import InputError
from oncoslice.core.progress import Progress
from oncoslice.core.versioned_json import read_versioned_json
from oncoslice.core.warnings import TaskWarning
from oncoslice.datasets.case_list import read_rows
from oncoslice.datasets.cases import Case, format_list
from oncoslice.datasets.discovery import find_masks
from oncoslice.datasets.pseudonyms import resolve_case_names
from oncoslice.evaluation.figures import draw_box_plots, draw_volume_agreement, draw_worst_cases
from oncoslice.evaluation.masks import MaskSet, PackedMask
from oncoslice.evaluation.request import AgreementRequest, EvaluateRequest
from oncoslice.evaluation.scores import METRIC_TITLES, Score, check_grids, score_cases
from oncoslice.evaluation.summary import SummaryRow, summarize, summarize_detection, tabulate_summaries
from oncoslice.evaluation.tables import create_table
from oncoslice.evaluation.targets import FOREGROUND, Target, match_targets, select_main_target
from oncoslice.reports.folder import FORMAT, REPORT
from oncoslice.results import Figure, Result, Table


@dataclass(frozen=True)
class Evaluation:
    """The scores of one set of predictions, with the targets and settings that produced them."""

    scores: list[Score]
    targets: dict[str, Target]
    settings: dict[str, Any]

    def get_scores(self, target: str) -> list[Score]:
        """Return the score of `target` in each case.

        Args:
            target: The target name.

        Returns:
            The scores.
        """
        return [score for score in self.scores if score.target == target]

    @property
    def failures(self) -> dict[str, str]:
        """The error of each case that has no usable prediction."""
        return {score.case: score.error for score in self.scores if score.error}

    def draw_worst_cases(self, target: str, title: str) -> list[Figure]:
        """Return a figure of the worst cases of `target`, or none if the masks are no longer available.

        Args:
            target: The target name.
            title: The figure title.

        Returns:
            The figures.
        """
        try:
            collections = find_masks(self.settings["reference"]), find_masks(self.settings["prediction"])
        except (InputError, OSError):  # The masks were moved after they were scored.
            return []
        return draw_worst_cases(self.get_scores(target), self.targets[target], *collections, title)


def evaluate(request: EvaluateRequest, warnings: list[TaskWarning], progress: Progress) -> Evaluation:
    """Read the masks and score every case of the reference.

    Args:
        request: The masks and the settings.
        warnings: Receives the warnings.
        progress: Receives progress updates.

    Returns:
        The scores.

    Raises:
        InputError: A reference is unreadable, or the cases, labels or folds do not match.
    """
    scoring = request.scoring
    steps = [progress.create_subrange(*span) for span in pairwise((0, 0.3, 0.6, 1))]
    reference, reference_cases = read_reference(request.reference, request.cases, warnings, steps[0])
    names = list(reference.masks)
    prediction, predicted_cases = read_mask_set("prediction", request.prediction, names, warnings, steps[1])
    if not request.cases and (extra := [c.name for c in predicted_cases if c.name not in reference.masks]):
        message = f"These predictions have no reference, and were not scored: {format_list(extra, 100)}."
        warnings.append(TaskWarning("missing_reference", message))
    check_grids(reference, prediction, warnings)
    targets = match_targets(reference, prediction, scoring, warnings)
    folds = _read_folds(request, names, [*reference_cases, *predicted_cases])
    scores = score_cases(reference, prediction, targets, scoring, steps[2])
    settings = {
        "reference": str(Path(request.reference).expanduser().absolute()),
        "prediction": str(Path(request.prediction).expanduser().absolute()),
        **asdict(scoring),
        "reference_labels": {target.name: target.reference for target in targets},
        "prediction_labels": {target.name: target.prediction for target in targets},
    }
    scores = [replace(score, fold=folds.get(score.case)) for score in scores]
    return Evaluation(scores, {target.name: target for target in targets}, settings)


def read_reference(
    source: str | Path, selected_names: Sequence[str], warnings: list[TaskWarning], progress: Progress
) -> tuple[MaskSet, list[Case]]:
    """Read the reference masks.

    Args:
        source: A data set of masks.
        selected_names: The cases to read. If empty, all.
        warnings: Receives the warnings.
        progress: Receives progress updates.

    Returns:
        The masks, and the selected cases including those without a mask.

    Raises:
        InputError: A selected case is missing, or a mask is unreadable.
    """
    source = Path(source).expanduser().absolute()
    data = find_masks(source)
    selected_names = resolve_case_names(data.cases, selected_names)
    if unknown := sorted(set(selected_names) - {case.name for case in data.cases if case.mask}):
        raise InputError(f"{source} has no reference for {format_list(unknown)}.")
    cases = [case for case in data.cases if not selected_names or case.name in selected_names]
    if unlabeled := [case.name for case in cases if case.mask is None]:
        message = f"These cases have no reference mask, and were not scored: {format_list(unlabeled, 100)}."
        warnings.append(TaskWarning("missing_reference", message))
    labeled = [case for case in cases if case.mask]
    reference = MaskSet("reference", declared_labels=data.labels).read(labeled, warnings, progress)
    if reference.errors:
        errors = format_list((f"{case} ({error})" for case, error in reference.errors.items()), 5)
        raise InputError(f"Some references cannot be used: {errors}.")
    return reference, cases


def read_mask_set(
    role: str, source: str | Path, names: Sequence[str], warnings: list[TaskWarning], progress: Progress
) -> tuple[MaskSet, list[Case]]:
    """Read the masks that are compared with a reference.

    Args:
        role: The name of the masks in messages, such as "prediction".
        source: A data set of masks.
        names: The cases of the reference.
        warnings: Receives the warnings.
        progress: Receives progress updates.

    Returns:
        The masks of `names`, and all cases of `source`.

    Raises:
        InputError: None of `names` has a readable mask.
    """
    source = Path(source).expanduser().absolute()
    data = find_masks(source)
    name_set = set(names)
    if not (paired := [case for case in data.cases if case.name in name_set]):
        raise InputError(
            f"No case in {source} is named like a case of the reference: it has "
            f"{format_list((c.name for c in data.cases), 3)}, and the reference has {format_list(names, 3)}."
        )
    mask_set = MaskSet(role, declared_labels=data.labels).read(paired, warnings, progress)
    if not mask_set.masks:
        raise InputError(f"No {role} in {source} can be used: {next(iter(mask_set.errors.values()))}.")
    return mask_set, data.cases


def _read_folds(request: EvaluateRequest, names: Sequence[str], cases: Sequence[Case]) -> dict[str, str]:
    rows = read_rows(Path(request.folds)) if request.folds else [{**c.fields, "case": c.name} for c in cases]
    folds = {row["case"]: row["fold"] for row in rows if "fold" in row}
    if not (unassigned := [name for name in names if name not in folds]):
        return folds
    if request.folds:
        raise InputError(f"{request.folds} has no fold for {format_list(unassigned)}.")
    return {}


def load_evaluation(directory: Path) -> tuple[Evaluation, dict[str, Any]] | None:
    """Load the evaluation in a result directory of `evaluate` or `train`.

    Args:
        directory: Any directory.

    Returns:
        The evaluation and the complete report, or `None` if `directory` has no scores.

    Raises:
        InputError: The report is corrupt or has a newer format.
    """
    if not (directory / REPORT).is_file():
        return None
    if "scores" not in (report := read_versioned_json(directory / REPORT, FORMAT)):
        return None
    try:
        settings = report["settings"]
        labels = settings["reference_labels"], settings["prediction_labels"]
        targets = {name: Target(name, labels[0][name], labels[1][name]) for name in labels[0]}
        return Evaluation([Score.from_row(row) for row in report["scores"]], targets, settings), report
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{directory / REPORT} is damaged: invalid scores or settings.") from error


def run_evaluation(request: EvaluateRequest, progress: Progress) -> Result:
    """Evaluate a data set.

    Args:
        request: The masks and the settings.
        progress: Receives progress updates.

    Returns:
        The result, with summary statistics, a table of cases, and figures.

    Raises:
        InputError: `evaluate` fails.
    """
    warnings: list[TaskWarning] = []
    evaluation = evaluate(request, warnings, progress.create_subrange(0, 0.9))
    progress(0.9, "Summarizing")
    threshold = request.scoring.threshold_ml
    summaries = {name: summarize(evaluation.get_scores(name), threshold) for name in evaluation.targets}
    main_target = select_main_target(summaries)
    main_scores, rows = evaluation.get_scores(main_target), [score.to_row() for score in evaluation.scores]
    fold_columns = ("folds_low", "folds_high") if summaries[main_target]["dice"].across_folds else ()
    columns = ("target", "figure", "value", "low", "high", "sd", "median", "cases", *fold_columns)
    summary_rows = {name: summary.values() for name, summary in summaries.items()}
    return Result(
        title="Evaluation",
        finding=_describe_evaluation(evaluation, summaries, main_target, threshold),
        measurements={
            "cases": len(main_scores),
            "failed": evaluation.failures,
            "detection": {"target": main_target, **asdict(summarize_detection(main_scores, threshold))},
            "targets": {name: {k: row.to_json() for k, row in s.items()} for name, s in summaries.items()},
            "scores": rows,
        },
        tables={
            "summary": tabulate_summaries("Summary, with 95% BCa intervals", columns, summary_rows),
            "scores": create_table("Cases", tuple(rows[0]), [tuple(row.values()) for row in rows]),
        },
        figures=_draw_figures(evaluation, main_target, threshold),
        warnings=[*describe_failures(evaluation.failures), *warnings],
        settings=evaluation.settings,
    )


def describe_failures(failures: dict[str, str], prefix: str = "") -> list[TaskWarning]:
    """Return a warning, starting with `prefix`, for each case and error in `failures`.

    Args:
        failures: The error message by case.
        prefix: The start of each message.

    Returns:
        The warnings.
    """
    return [
        TaskWarning("prediction_failed", f"{prefix}{case} counts as Dice 0 and as misclassified: {error}.")
        for case, error in failures.items()
    ]


def _describe_evaluation(
    evaluation: Evaluation, summaries: dict[str, dict[str, SummaryRow]], main_target: str, threshold: float
) -> str:
    rows = summaries[main_target]
    labels = {name: "" if name == FOREGROUND else f"{name} " for name in summaries}
    means = "; ".join(f"{labels[name]}{summary['dice'].estimate}" for name, summary in summaries.items())
    count = rows["dice"].cases
    text = f"Mean Dice on {count} case{'s' * (count != 1)}: {means}."
    if (accuracy := rows["balanced_accuracy"].estimate).value is not None:
        subject = "Detection" if main_target == FOREGROUND else f"Detection of {main_target}"
        text += f" {subject} above {threshold:g} mL: balanced accuracy {accuracy},"
        text += f" DSC-P {rows['dsc_p'].estimate}."
    if evaluation.failures:
        text += f" Failed, with no usable prediction: {format_list(evaluation.failures)}."
    return text


def _draw_figures(evaluation: Evaluation, main_target: str, threshold: float) -> list[Figure]:
    figures: list[Figure] = []
    by_target = {name: evaluation.get_scores(name) for name in evaluation.targets}
    panels = {
        METRIC_TITLES[metric]: {
            name: [value for score in scores if (value := getattr(score.metrics, metric)) is not None]
            for name, scores in by_target.items()
        }
        for metric in ("dice", "surface_dice", "hd95_mm")
    }
    draw_box_plots(figures, panels, "Each point is a case. HD95 is shown where it is defined.")
    draw_volume_agreement(figures, by_target, threshold)
    return figures + evaluation.draw_worst_cases(main_target, f"'{main_target}'")


def run_agreement(request: AgreementRequest, progress: Progress) -> Result:
    """Compare one segmentation with its reference.

    Args:
        request: The masks and the settings.
        progress: Receives progress updates.

    Returns:
        The result, with a table of metrics.

    Raises:
        InputError: A mask is unreadable, the masks do not overlap, or their labels do not match.
    """
    warnings: list[TaskWarning] = []
    scoring, case = request.scoring, "this case"
    reference, prediction = (
        MaskSet(role, {case: PackedMask.read(source, f"The {role}", warnings)})
        for role, source in (("reference", request.reference), ("segmentation", request.prediction))
    )
    check_grids(reference, prediction, warnings)
    if prediction.errors:
        raise InputError("The segmentation and the reference do not overlap in space.")
    targets = match_targets(reference, prediction, scoring, warnings)
    scores = score_cases(reference, prediction, targets, scoring, progress)
    values = {
        title: [getattr(score.metrics, key) for score in scores] for key, title in METRIC_TITLES.items()
    }
    columns = ("Metric", *(target.name for target in targets))
    # Only the table is rounded. The measurements keep full precision.
    rows = [(title, *(value and round(value, 3) for value in row)) for title, row in values.items()]
    return Result(
        title="Comparison with a reference",
        finding="Dice: " + "; ".join(f"{score.target} {score.metrics.dice:.3f}" for score in scores) + ".",
        measurements={"targets": {score.target: asdict(score.metrics) for score in scores}},
        tables={"agreement": Table("Agreement", columns, rows, headings=columns)},
        warnings=warnings,
        settings=asdict(scoring),
    )
