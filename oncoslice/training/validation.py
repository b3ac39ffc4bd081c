"""Validation of held-out cases: inference on whole scans, then scoring with `evaluate`."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

from oncoslice.core.deidentification import get_redactor
from oncoslice.core.output_directory import write_file
from oncoslice.core.progress import Progress, ProgressEvent
from oncoslice.datasets.cases import get_first_cases
from oncoslice.evaluation.request import EvaluateRequest, Scoring
from oncoslice.imaging.io.write import write_segmentation
from oncoslice.inference.predictor import segment_images
from oncoslice.inference.runner import clear_network_cache
from oncoslice.models.card import ModelCard
from oncoslice.models.model import Model
from oncoslice.reports.text import write_csv
from oncoslice.results import Cell, Result, Table
from oncoslice.training.inputs import get_name_on_disk, read_inputs
from oncoslice.training.plan import TrainingPlan
from oncoslice.training.request import TrainRequest
from oncoslice.training.workspace import StageRecord

VALIDATION_DIRECTORY = "validation"


def predict_fold(
    plan: TrainingPlan, fold: int, model: Model, request: TrainRequest, progress: Progress
) -> float:
    """Write the predictions for a fold's validation cases.

    Args:
        plan: Provides the cases.
        fold: The index of the fold.
        model: The fold's model.
        request: Provides the output directory and the inference options.
        progress: Receives the progress.

    Returns:
        The mean inference time per case in seconds.
    """
    indices, seconds = plan.get_validation_indices(fold), 0.0

    def report_progress(event: ProgressEvent) -> None:
        progress(event.fraction, "Validating")

    for position, index in enumerate(indices):
        case = plan.cases[index].case
        images, start_time = read_inputs(case, plan.inputs, []), time.monotonic()
        case_progress = Progress(report_progress, position / len(indices), (position + 1) / len(indices))
        prediction = segment_images(model, images, replace(request.options, quality="fast"), case_progress)
        seconds += time.monotonic() - start_time
        with write_file(request.directory / VALIDATION_DIRECTORY / _get_file_name(index, case.name)) as path:
            write_segmentation(prediction.segmentation, path)
    clear_network_cache()
    return seconds / len(indices)


def _get_file_name(index: int, case_name: str) -> str:
    """Return a name that is valid and unique for any `case_name`."""
    return f"{index:04d}-{quote(case_name, safe='', errors='replace')[:80]}.seg.nrrd"


def score_predictions(plan: TrainingPlan, output_directory: Path, progress: Progress) -> Result:
    """Evaluate the predictions of all folds, and write the two case lists that `compare` opens again.

    Args:
        plan: Provides the cases and labels.
        output_directory: The model's directory.
        progress: Receives the progress.

    Returns:
        The evaluation.
    """
    directory, fold_numbers = output_directory / VALIDATION_DIRECTORY, plan.fold_numbers
    references: list[tuple[Cell, ...]] = []
    predictions: list[tuple[Cell, ...]] = []
    patients = get_first_cases(statistics.case for statistics in plan.original_cases)
    scan_names = [name for name in plan.inputs if plan.original_cases[0].case.get_image_path(name)]
    for index, case in enumerate(statistics.case for statistics in plan.original_cases):
        if case.name in fold_numbers:
            path = directory / _get_file_name(index, case.name)
            if not path.exists():  # A resumed run may have validated the case without its pseudonym.
                for previous_path in directory.glob(_get_file_name(index, get_name_on_disk(case))):
                    previous_path.rename(path)
            paths = [Path(path or "") for path in (case.mask, *map(case.get_image_path, scan_names))]
            references.append((case.name, *get_redactor().format_stored_paths(paths), patients[case.name]))
            predictions.append((case.name, path.name, fold_numbers[case.name]))
    tables = {
        directory / "references.csv": Table("", ("case", "seg", *scan_names, "patient"), references),
        directory / "predictions.csv": Table("", ("case", "seg", "fold"), predictions),
    }
    for path, table in tables.items():
        with write_file(path) as staged_path:
            write_csv(table, staged_path)
    labels = {name: items for name, items in plan.structures.selections_by_name.items() if items}
    scoring = Scoring(labels, plan.structures.predicted_labels, check_labels=False)
    reference_path, prediction_path = tables
    return EvaluateRequest(reference_path, prediction_path, scoring).run(progress)


def with_validation_metrics(plan: TrainingPlan, scores: Result, folds: Sequence[StageRecord]) -> ModelCard:
    """Complete the model card. It states the number of cases, and never their names.

    Args:
        plan: Provides the card.
        scores: The result of `score_predictions`.
        folds: The records of the folds.

    Returns:
        The card with the validation metrics and a description of the data.
    """
    held_out_count, count = scores.measurements["cases"], len(plan.cases)
    metrics = {
        f"{key} ({target})": round(value, 4)
        for target, summaries in scores.measurements["targets"].items()
        for key in ("dice", "dsc_p", "hd95_mm", "balanced_accuracy")
        if (value := summaries[key]["value"]) is not None
    }
    steps = sum(fold["curve"][-1]["step"] for fold in folds) // len(folds)
    if len(folds) > 1:
        trained_on = f"{count} cases of a user's data set, in {len(folds)} folds of {steps} steps."
        validated_on = f"The same {count} cases, by {len(folds)}-fold cross-validation split by patient."
    else:
        trained_on = f"{count - held_out_count} cases of a user's data set, for {steps} steps."
        validated_on = f"{held_out_count} of the same data set's {count} cases, held out by patient."
    if base := plan.base_model:
        validated_on += f" If '{base.card.name}' was trained on any of them, the figures are optimistic."
    card = replace(plan.card, trained_on=trained_on + plan.card.trained_on, validated_on=validated_on)
    return replace(card, validation=metrics, automatic=False)
