"""The decisions that precede training: the model card, the patch sampling and the validation split."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from oncoslice.core.errors import ModelError
from oncoslice.core.progress import Progress
from oncoslice.core.warnings import TaskWarning
from oncoslice.datasets.cases import format_list
from oncoslice.models.card import Input, ModelCard
from oncoslice.models.model import Model, read_model
from oncoslice.models.requirements import BRAIN_BOX_ML
from oncoslice.models.selection import select_variant
from oncoslice.models.store import BUNDLED_DIRECTORY, SUPERSEDED_DIRECTORY
from oncoslice.training import cards, network_planning, presets
from oncoslice.training.alignment import Aligner, align_cases, create_head_aligner
from oncoslice.training.constants import NETWORKS
from oncoslice.training.dataset_validation import CaseStatistics, validate_cases
from oncoslice.training.inputs import choose_inputs, find_training_cases, get_name_on_disk
from oncoslice.training.request import TrainRequest
from oncoslice.training.sampling import SamplingConfig
from oncoslice.training.splits import assign_validation_folds, group_by_patient
from oncoslice.training.structures import Structures, find_structures
from oncoslice.training.workspace import Workspace

FINE_TUNING_RATE_FACTOR = 0.2
"""Learning rate for fine-tuning, relative to that of a new network."""
MAX_TRANSPLANT_CASE_COUNT = 100
"""Largest data set in which lesions are transplanted between patients by default."""


@dataclass(frozen=True)
class TrainingPlan:
    """Everything that determines the trained model, except the seed and the budget.

    Attributes:
        card: The model card, without validation metrics.
        base_model: The model to fine-tune, if any.
        inputs: The model's inputs, by their names in the data set.
        cases: The usable cases, after any alignment.
        original_cases: The same cases before alignment.
        structures: The structures to segment.
        sampling: The patch sampling and augmentation.
        learning_rate: The peak learning rate.
        folds: The names of each fold's validation cases.
    """

    card: ModelCard
    base_model: Model | None
    inputs: dict[str, Input]
    cases: list[CaseStatistics]
    original_cases: list[CaseStatistics]
    structures: Structures
    sampling: SamplingConfig
    learning_rate: float
    folds: list[list[str]]

    @property
    def fold_numbers(self) -> dict[str, int]:
        """The fold, counted from 1, of each validation case by name."""
        return {name: number for number, names in enumerate(self.folds, start=1) for name in names}

    def get_validation_indices(self, fold: int) -> list[int]:
        """Return the indices of a fold's validation cases.

        Args:
            fold: Zero-based index in `folds`.

        Returns:
            Ascending indices in `cases`.
        """
        names = set(self.folds[fold])
        return [index for index, statistics in enumerate(self.cases) if statistics.case.name in names]

    def get_resume_settings(self) -> dict[str, Any]:
        """Return the JSON values that must be unchanged for a run to resume."""
        names = {c.case.name: get_name_on_disk(c.case) for c in self.original_cases}
        digest = hashlib.sha256()
        for c in self.original_cases:
            content = names[c.case.name], [scan.digest for scan in c.scans.values()], c.mask.packed
            digest.update(repr(content).encode(errors="replace"))
        split = ascii([[names[name] for name in fold] for fold in self.folds])
        return {
            "network": self.card.network.architecture,
            "network_options": self.card.network.options,
            "fine_tuned_from": self.base_model and self.base_model.card.name,
            "base_revision": self.base_model and _get_revision(self.base_model),
            "inputs": {item.name: item.normalization.scheme for item in self.card.inputs},
            "labels": self.structures.selections_by_name,
            **self.sampling.get_settings(),
            "stages": self.card.stages,
            "learning_rate": self.learning_rate,
            "data": digest.hexdigest()[:16],
            "split": hashlib.sha256(split.encode()).hexdigest()[:16],
        }


def make_plan(
    request: TrainRequest,
    device: torch.device,
    warnings: list[TaskWarning],
    progress: Progress,
    aligner: Aligner | None = None,
    get_aligned_directory: Callable[[], Path] | None = None,
) -> TrainingPlan:
    """Read and validate every case, and plan the training.

    Args:
        request: The data set and options.
        device: Determines the default network and size.
        warnings: Receives warnings about the data set.
        progress: Receives the progress of validation and alignment.
        aligner: Prepares each case as a task does. The model is then for that task.
        get_aligned_directory: Returns the directory for aligned scans. With None, no case is aligned.

    Returns:
        The plan.

    Raises:
        InputError: The cases, labels or options are invalid.
        ModelError: The base model cannot be fine-tuned.
    """
    request = presets.with_defaults(request) if request.preset else request
    record = Workspace(request.directory).read_record()
    base = _open_base_model(request, record.settings if record else {}) if request.fine_tune else None
    data, skip = find_training_cases(request.data, request.directory), request.skip_faulty
    stored_names = list(record.settings.get("inputs", ())) if record else []
    inputs = choose_inputs(data, request.inputs, base.card if base else None, warnings, stored_names)
    subrange = progress.create_subrange(0, 0.5)
    cases = originals = validate_cases(data.cases, inputs, skip, warnings, subrange, registered=not aligner)
    structures = find_structures(cases, request.labels, data.labels, warnings)
    task, requirements = aligner.task if aligner else None, None
    if base:
        is_mirrored = request.augmentation != "none" and not structures.is_unilateral
        card = cards.resolve_card_orientation(base.card, cases, request.options.orientation, is_mirrored)
        base = replace(base, card=card)
    if task:
        cards.check_glioma_labels(structures)
    elif base:
        requirements = cards.infer_fine_tuning_requirements(base.card, structures, request.model_name)
    if requirements and (requirements.skull_stripped or len(inputs) > 1):
        aligner = create_head_aligner(requirements, request.options)
    if aligner and base:
        derived_inputs = [i for i in base.card.inputs if i.name in aligner.derived_masks]
        inputs |= {item.name: item for item in derived_inputs if item not in inputs.values()}
    if aligner and get_aligned_directory:
        subrange = progress.create_subrange(0.5, 1)
        cases = align_cases(cases, inputs, aligner, get_aligned_directory(), skip, warnings, subrange)
        structures = find_structures(cases, request.labels, data.labels, [])
        originals = [c for c in originals if any(c.case.name == aligned.case.name for aligned in cases)]
    case_list = [c.case for c in originals]
    patients = group_by_patient(case_list, {c.case.name: c.first_scan.digest for c in originals}, warnings)
    labeled_names = {case_list[index].name for index in np.flatnonzero(structures.volumes_ml.any(axis=1))}
    folds = assign_validation_folds(case_list, patients, labeled_names, request)

    default_network, default_size = ("compact", "small") if device.type == "cpu" else ("unet", "full")
    architecture = default_network if request.network == "auto" else request.network
    architecture = base.card.network.architecture if base else architecture
    budget = network_planning.BUDGETS[architecture, default_size if request.size == "auto" else request.size]
    box_ml = float(np.median(network_planning.get_resampled_shapes(cases, (1, 1, 1)).prod(axis=1))) / 1000
    is_stripped = requirements and requirements.skull_stripped and BRAIN_BOX_ML[0] < box_ml < BRAIN_BOX_ML[1]
    is_masked = bool(task or is_stripped or network_planning.is_masked(cases))
    if base:
        card, spacing, patch = cards.plan_fine_tuning_card(base.card, inputs, cases, budget, request)
    else:
        card, spacing, patch = cards.plan_new_card(architecture, inputs, cases, budget, request, is_masked)
    card = cards.with_outputs(card, structures, request.model_name, request.augmentation != "none")
    card = replace(card, stages=(request.stage,) if request.stage else ())
    card = replace(card, task=task or cards.infer_task(card, is_masked, warnings))
    card = presets.apply_preset_to_card(card, patch) if request.preset else card
    card = cards.record_skull_stripping(card, is_whole_head=not task and box_ml > BRAIN_BOX_ML[1])

    augmentation = request.preset or request.augmentation
    if augmentation == "auto":
        can_transplant = structures.is_scattered and len(cases) <= MAX_TRANSPLANT_CASE_COUNT
        augmentation = "transplant" if can_transplant else "standard"
    modalities, batch_size = tuple(item.modality for item in card.channels), request.batch or budget.batch
    sampling = SamplingConfig(patch, batch_size, spacing, modalities, card.network.mirror_axes, augmentation)
    learning_rate = request.learning_rate or budget.learning_rate * (FINE_TUNING_RATE_FACTOR if base else 1)
    return TrainingPlan(card, base, inputs, cases, originals, structures, sampling, learning_rate, folds)


def _open_base_model(request: TrainRequest, stored_settings: dict[str, Any]) -> Model:
    """Open the model to fine-tune. A run that resumes keeps the revision of a bundled model that it had."""
    model = select_variant(str(request.fine_tune), request.inputs)
    is_resumed = stored_settings.get("fine_tuned_from") == model.card.name
    if is_resumed and _get_revision(model) and not stored_settings.get("base_revision"):
        return read_model(SUPERSEDED_DIRECTORY / model.card.name)
    if (architecture := model.card.network.architecture) not in NETWORKS:
        raise ModelError(
            f"'{model.card.name}' has the architecture '{architecture}', which cannot be fine-tuned. "
            f"Expected an nnU-Net model or one of {format_list(NETWORKS)}."
        )
    if model.card.preprocessing.method == "monai":
        raise ModelError(f"'{model.card.name}' is a MONAI model, which cannot be fine-tuned.")
    return model


def _get_revision(model: Model) -> int | None:
    """Return 2 for a bundled model that has replaced its first release, and otherwise `None`."""
    is_bundled = model.directory.parent == BUNDLED_DIRECTORY
    return 2 if is_bundled and (SUPERSEDED_DIRECTORY / model.card.name).is_dir() else None
