"""The decisions that precede adaptation: the cases, the grid, the network sizes and the stages."""

import hashlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import torch

from oncoslice.adaptation.constants import METHODS, PRESETS, REFINEMENTS, TASK, Preset
from oncoslice.adaptation.cycle_gan import GanConfig
from oncoslice.adaptation.labeled_cases import read_labeled_cases
from oncoslice.adaptation.pseudo_labels import PseudoLabeler, count_large_components
from oncoslice.adaptation.request import AdaptRequest
from oncoslice.core.errors import InputError
from oncoslice.core.progress import Progress
from oncoslice.core.warnings import TaskWarning
from oncoslice.datasets.cases import canonicalize_name, format_list
from oncoslice.evaluation.masks import is_selected
from oncoslice.evaluation.request import Labels
from oncoslice.models.card import Input, ModelCard, Normalization
from oncoslice.models.requirements import record_training_extent
from oncoslice.training import cards
from oncoslice.training import network_planning as planning
from oncoslice.training.dataset_validation import CaseStatistics, validate_cases
from oncoslice.training.inputs import choose_inputs, find_training_cases, get_name_on_disk
from oncoslice.training.sampling import SamplingConfig
from oncoslice.training.structures import Structures, find_structures
from oncoslice.training.workspace import Workspace

PUBLISHED_STEPS = {
    "translator": 100_000,
    "baseline": 25_000,
    "scout": 25_000,
    "teacher": 250_000,
    "student": 250_000,
}
"""By kind of stage. "baseline" is the unadapted model, and "scout" the polarity probe."""
CONTRAST_FRACTIONS = {"baseline": 0.15, "scout": 0.12, "teacher": 0.28}
TRANSLATION_FRACTIONS = {"translator": 0.3, "baseline": 0.1, "teacher": 0.25}
"""The students share the remainder of the budget."""
PUBLISHED_BUDGET = planning.Budget(40 * 224 * 224, 2, {"widths": [32, 64, 128, 256, 320, 320]})
SHORT_RUN_BUDGET = planning.Budget(48**3, 3, {"widths": [16, 32, 48, 64]}, learning_rate=5e-3)
LONG_RUN_BUDGET, LONG_RUN_MINUTES, LONG_RUN_STEPS = replace(SHORT_RUN_BUDGET, voxel_count=64**3), 15, 2500
PATCH_DIAMETERS = 2.5
"""Extent of a patch, in diameters of the smallest structure."""
DEFAULT_ROUNDS = 3
CT_NORMALIZATION = Normalization("fixed", -250.0, 700.0, (-250.0, 800.0))
"""Maps the soft-tissue window to the range 0 to 1.5, which other scans have."""
NOT_VALIDATED = "Nothing: the target scans had no labels. Check its results, or evaluate it on labeled scans."


@dataclass(frozen=True)
class Stage:
    """One network's training, which gets `fraction` of the minutes or steps."""

    name: str
    fraction: float

    @property
    def kind(self) -> str:
        """The name without the number of the round."""
        return self.name.partition("-")[0]


@dataclass(frozen=True)
class Domain:
    """The source or the target: its scan type, its cases, and the structures that its data set declares."""

    input: Input
    cases: list[CaseStatistics]
    labels: Labels


@dataclass(frozen=True)
class AdaptationPlan:
    """Everything that determines the adapted model, except the seed, the budget and the corrections."""

    method: str
    source: Domain
    target: Domain
    structures: Structures
    card: ModelCard
    sampling: SamplingConfig
    labeling: PseudoLabeler
    gan: GanConfig | None
    stages: list[Stage]
    learning_rate: float
    selection_cases: list[CaseStatistics]
    test_cases: list[CaseStatistics]

    def get_resume_settings(self) -> dict[str, Any]:
        """Return the JSON values that must be unchanged for a run to resume. The refinement may change."""
        digest = hashlib.sha256()
        for c in (*self.source.cases, *self.target.cases):
            digest.update(ascii((get_name_on_disk(c.case), c.first_scan.digest, c.mask.packed)).encode())
        return {
            "method": self.method,
            "source_input": asdict(self.source.input),
            "target_image": self.target.input.name,
            "labels": self.structures.selections_by_name,
            "network": self.card.network.architecture,
            "network_options": self.card.network.options,
            **self.sampling.get_settings(),
            "translator": self.gan and self.gan.get_settings(),
            "stages": [stage.name for stage in self.stages],
            "data": digest.hexdigest()[:16],
        }


def make_plan(
    request: AdaptRequest, device: torch.device, warnings: list[TaskWarning], progress: Progress
) -> AdaptationPlan:
    """Read and validate both domains, and plan the adaptation.

    Args:
        request: The two data sets and the options.
        device: Determines the default size.
        warnings: Receives warnings about the data sets.
        progress: Receives the progress of the validation.

    Returns:
        The plan.

    Raises:
        InputError: The cases, labels or refinements are invalid.
    """
    preset = PRESETS[request.preset] if request.preset else Preset("", {}, {})
    labels = request.labels or preset.labels
    source = _read_domain("source", request, warnings, progress.create_subrange(0, 0.5))
    source = _check_source_labels(source, labels, request.skip_faulty, warnings)
    target = _read_domain("target", request, warnings, progress.create_subrange(0.5, 1))
    structures = find_structures(source.cases, labels, source.labels, warnings)

    is_full = request.size == "full" or (request.size == "auto" and device.type != "cpu")
    default_method = "sdc" if request.preset and is_full else "contrast"
    method = default_method if request.method == "auto" else request.method
    spacing = planning.plan_target_spacing(target.cases)
    if is_full:
        architecture, budget, fixed_patch = "unet", PUBLISHED_BUDGET, preset.patch
    else:
        minutes, steps = request.budget_minutes or np.inf, request.steps or np.inf
        budget = (
            LONG_RUN_BUDGET if minutes >= LONG_RUN_MINUTES and steps >= LONG_RUN_STEPS else SHORT_RUN_BUDGET
        )
        architecture, fixed_patch = "compact", None
        spacing = _coarsen_spacing(spacing, structures, target.cases, budget.voxel_count)
    shapes = planning.get_resampled_shapes(target.cases, spacing)
    shape = np.median(shapes, axis=0)
    options, patch = planning.plan_network(architecture, budget, shape, spacing, fixed_patch)
    preprocessing = replace(
        planning.plan_preprocessing(architecture, shapes, spacing, patch), method="linear"
    )
    title = f"adapted from {source.input.name} to {target.input.name} by {METHODS[method]}"
    card = cards.create_card(title, [target.input], architecture, options, preprocessing)
    card = replace(card, task=TASK, validated_on=NOT_VALIDATED, automatic=False)
    card = cards.with_outputs(card, structures, request.model_name)
    card = record_training_extent(card, (shape * spacing).tolist())
    augmentation = "transplant" if structures.is_scattered else "standard"
    sampling = SamplingConfig(patch, budget.batch, spacing, ("mr",), card.network.mirror_axes, augmentation)
    refinement = _resolve_refinement(structures.names, preset, request)
    component_counts = _count_typical_components(source.cases, structures)
    labeling = PseudoLabeler(card.outputs.kind == "softmax", refinement, component_counts)
    gan = _plan_translator(is_full, shape, spacing, method == "sdc") if method in ("sdc", "plain") else None
    stages, rate = _plan_stages(method, request), budget.learning_rate
    stored = Workspace(request.directory).read_record()
    if stored and stored.settings.get("method") == method and "baseline" not in stored.settings["stages"]:
        # Release 1 started this run, whose checkpoints need its own stages and translator.
        stages = [stage for stage in stages if stage.kind != "baseline"]
        gan = gan and GanConfig(**stored.settings["translator"])
    last_progress = progress.create_subrange(1, 1)
    labeled = read_labeled_cases(request, target.input, structures, source.cases, warnings, last_progress)
    return AdaptationPlan(
        method, source, target, structures, card, sampling, labeling, gan, stages, rate, *labeled
    )


def _read_domain(role: str, request: AdaptRequest, warnings: list[TaskWarning], progress: Progress) -> Domain:
    is_source = role == "source"
    name = request.source_image if is_source else request.target_image
    try:
        data = find_training_cases(request.source if is_source else request.target, request.directory)
        (item,) = choose_inputs(data, [name], None, warnings).values()
        if item.modality == "mask":
            raise InputError(f"'{name}' is a mask. Expected the name of a scan.")
        skip = request.skip_faulty
        cases = validate_cases(data.cases, {name: item}, skip, warnings, progress, labeled=is_source)
    except InputError as error:
        raise InputError(f"In the {role}: {error}") from error
    if planning.is_ct_input(item, cases):
        return Domain(replace(item, modality="ct", normalization=CT_NORMALIZATION), cases, data.labels)
    return Domain(replace(item, normalization=Normalization("unit")), cases, data.labels)


def _check_source_labels(source: Domain, labels: Labels, skip: bool, warnings: list[TaskWarning]) -> Domain:
    """Reject labels that no mask has. Cases with an empty mask are rejected or, with `skip`, omitted."""
    segments = {segment for c in source.cases for segment in c.mask.present}
    for name, items in labels.items() if segments else ():
        if absent := [item for item in items if not any(is_selected((item,), s) for s in segments)]:
            raise InputError(
                f"No source mask has the label {format_list(map(repr, absent))} that was given for '{name}'. "
                f"They have: {format_list(sorted({s.value for s in segments}), 20)}."
            )
    cases = [c for c in source.cases if c.mask.present]
    if names := format_list((c.case.name for c in source.cases if not c.mask.present), 30):
        if not (skip and cases):
            remedy = " Label them, or leave them out with --skip-faulty." * bool(cases)
            raise InputError(f"In the source, these cases have an empty mask: {names}.{remedy}")
        warnings.append(TaskWarning("cases_skipped", f"Left out of training: {names} (its mask is empty)."))
    return replace(source, cases=cases)


def _coarsen_spacing(
    spacing: Sequence[float], structures: Structures, cases: Sequence[CaseStatistics], voxel_count: int
) -> tuple[float, ...]:
    """Return a spacing at which a patch of `voxel_count` covers the smallest structure and its context."""
    smallest_ml = min(np.median(volumes[volumes > 0]) for volumes in structures.volumes_ml.T)
    diameter_mm = (6000 * smallest_ml / np.pi) ** (1 / 3)
    extent_mm = np.median([np.multiply(case.shape, case.spacing).max() for case in cases])
    voxel_mm = min(PATCH_DIAMETERS * diameter_mm, extent_mm) / voxel_count ** (1 / 3)
    return tuple(np.maximum(spacing, round(float(voxel_mm), 2)).tolist())


def _plan_translator(
    is_full: bool, shape: np.ndarray, spacing: Sequence[float], attention: bool
) -> GanConfig:
    axis = int(np.argmax(spacing)) if max(spacing) > 1.2 * spacing[0] else 0
    if is_full:
        return GanConfig(attention=attention, axis=axis)
    size = np.clip(np.ceil(np.delete(shape, axis) / 8).astype(int) * 8, 16, 96)
    config = GanConfig(tuple(size.tolist()), 8, 1, 2, 12, 3, 0.1, 2e-3, attention, axis, knot_count=8)
    # With the paper's weights, the L1 losses hold a translator that starts as the identity at the identity.
    return replace(config, steadiness=1.0, cycle_weight=0.5, identity_weight=0.0)


def _plan_stages(method: str, request: AdaptRequest) -> list[Stage]:
    if method == "none":
        return [Stage("teacher", 1.0)]
    rounds = (1 if request.as_published else DEFAULT_ROUNDS) if request.rounds is None else request.rounds
    weights = dict(CONTRAST_FRACTIONS if method == "contrast" else TRANSLATION_FRACTIONS)
    weights |= {f"student-{index + 1}": (1 - sum(weights.values())) / rounds for index in range(rounds)}
    return [Stage(name, weight / sum(weights.values())) for name, weight in weights.items()]


def _resolve_refinement(names: list[str], preset: Preset, request: AdaptRequest) -> list[str]:
    modes = {canonicalize_name(name): mode for name, mode in request.refinement.items()}
    if unknown := format_list(set(modes) - {"", *map(canonicalize_name, names)}):
        raise InputError(f"There is no structure {unknown} to refine. There are: {format_list(names)}.")
    defaults = {name: modes.get("") or preset.refinement.get(name, REFINEMENTS[0]) for name in names}
    return [modes.get(canonicalize_name(name)) or defaults[name] for name in names]


def _count_typical_components(cases: Sequence[CaseStatistics], structures: Structures) -> list[int]:
    """Return each structure's upper quartile of large connected components, over at most 20 cases."""
    masks, quartiles = [case.mask for case in cases[:: len(cases) // 20 + 1]], []
    for selection in structures.selections:
        counts = [n for mask in masks if (n := count_large_components(mask.select(selection, mask.box)))]
        quartiles.append(int(np.quantile(counts or [1], 0.75, method="lower")))
    return quartiles
