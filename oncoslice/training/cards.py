"""Planning of the model card, for a new network or for fine-tuning."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from oncoslice.core.errors import InputError
from oncoslice.core.warnings import TaskWarning
from oncoslice.datasets.cases import format_list
from oncoslice.imaging.segment import Segment
from oncoslice.inference.inputs import get_stored_orientation
from oncoslice.models.card import NOT_STATED, Input, ModelCard, Network, Outputs, Preprocessing
from oncoslice.models.formats.nnunet import read_labels
from oncoslice.models.orientation import STORED
from oncoslice.models.requirements import (
    BrainRequirements,
    get_orientation,
    infer_brain_requirements,
    resolve_orientation,
)
from oncoslice.models.vocabulary import is_glioma_model
from oncoslice.networks.registry import build_network
from oncoslice.training import network_planning as planning
from oncoslice.training.constants import NETWORKS
from oncoslice.training.dataset_validation import CaseStatistics
from oncoslice.training.request import TrainRequest
from oncoslice.training.structures import Structures

PlannedCard = tuple[ModelCard, tuple[float, ...], tuple[int, ...]]
"""A card, with the spacing and the size of its training patches."""


def create_card(
    title: str,
    inputs: Sequence[Input],
    architecture: str,
    options: dict[str, Any],
    preprocessing: Preprocessing,
) -> ModelCard:
    """Create the card of a new network.

    Args:
        title: The title, to which `with_outputs` prepends the name.
        inputs: The inputs, with their normalization.
        architecture: The network's name in the registry.
        options: The network's options, except for the channel counts.
        preprocessing: The preprocessing.

    Returns:
        The card, which `with_outputs` completes.
    """
    return ModelCard(
        name="untrained",
        title=title,
        inputs=tuple(inputs),
        network=Network(architecture, {"in_channels": len(inputs), **options}, mirror_axes=(2,)),
        preprocessing=preprocessing,
        outputs=Outputs("probability"),
        trained_on="",
        validated_on="",
        license=NOT_STATED,
    )


def plan_new_card(
    architecture: str,
    inputs: dict[str, Input],
    cases: Sequence[CaseStatistics],
    budget: planning.Budget,
    request: TrainRequest,
    is_masked: bool,
) -> PlannedCard:
    """Plan a new network and its preprocessing from the data.

    Args:
        architecture: The network's name in the registry.
        inputs: The model's inputs.
        cases: The training cases.
        budget: The network's size.
        request: May override the spacing and the patch size.
        is_masked: Whether the background of the scans is zero.

    Returns:
        The card without outputs, the spacing and the patch size.
    """
    spacing = tuple(request.spacing or planning.plan_target_spacing(cases))
    shapes = planning.get_resampled_shapes(cases, spacing)
    options, patch = planning.plan_network(architecture, budget, np.median(shapes, 0), spacing, request.patch)
    items = [planning.plan_normalization(item, cases, architecture, is_masked) for item in inputs.values()]
    preprocessing = planning.plan_preprocessing(architecture, shapes, spacing, patch)
    return create_card(NETWORKS[architecture], items, architecture, options, preprocessing), spacing, patch


def plan_fine_tuning_card(
    card: ModelCard,
    inputs: dict[str, Input],
    cases: Sequence[CaseStatistics],
    budget: planning.Budget,
    request: TrainRequest,
) -> PlannedCard:
    """Keep a model's network and preprocessing. Its optional scans become required, or are removed.

    Args:
        card: The card of the model to fine-tune.
        inputs: The inputs that the cases have.
        cases: The training cases.
        budget: Limits the patch size of a model that has none.
        request: May override the patch size.

    Returns:
        The card without the new outputs, the spacing and the patch size.

    Raises:
        InputError: The network does not accept the patch size.
    """
    steps, native_spacing = card.preprocessing, planning.plan_target_spacing(cases)
    spacing = tuple(mm or native_spacing[i] for mm, i in zip(steps.spacing, steps.transpose, strict=True))
    with torch.device("meta"):
        divisor: Any = build_network(card.network.architecture, card.network.options).divisor
    divisor = np.broadcast_to(divisor, 3).tolist()
    shape = np.median(planning.get_resampled_shapes(cases, spacing), axis=0)
    fixed_patch = request.patch or steps.patch_size
    patch = tuple(fixed_patch or planning.fit_patch(shape, spacing, budget.voxel_count, divisor))
    planning.check_patch(patch, divisor)
    if card.network.architecture == "unetr" and patch != steps.patch_size:
        raise InputError(
            f"Invalid patch {patch}: a UNETR keeps the patch {steps.patch_size} of its training."
        )
    names = {item.name for item in inputs.values()}
    retained = [item for item in card.inputs if item.name in (*names, steps.mask_input)]
    items = tuple(item if item.modality == "mask" else replace(item, required=True) for item in retained)
    if not names.issuperset(steps.subtraction or ()):
        steps = replace(steps, subtraction=None)
    channel_count = len(replace(card, inputs=items, preprocessing=steps).channels)
    card = replace(
        card,
        title=f"fine-tuned from {card.name}",
        inputs=items,
        network=replace(card.network, options={**card.network.options, "in_channels": channel_count}),
        preprocessing=replace(steps, patch_size=steps.patch_size and patch),  # type: ignore[arg-type]
        trained_on=f" Fine-tuned from '{card.name}', which was trained on: {card.trained_on}",
        validation={},
        starter=False,
    )
    return card, spacing, patch


def with_outputs(card: ModelCard, structures: Structures, name: str, is_mirrored: bool = True) -> ModelCard:
    """Complete a card with its name, segments and output channels.

    Args:
        card: The planned card.
        structures: The structures to segment.
        name: The model's name.
        is_mirrored: Whether training may mirror patches. Unilateral structures never are.

    Returns:
        The new card.
    """
    names, meanings = _describe_labels(structures)
    options = {**card.network.options, "out_channels": len(structures.outputs.values)}
    mirror_axes = card.network.mirror_axes if is_mirrored and not structures.is_unilateral else ()
    return replace(
        card,
        name=name,
        title=f"{name}, {card.title}",
        segments=tuple(Segment.from_value(value, names[value]) for value in sorted(names)),
        meanings=meanings,
        network=replace(card.network, options=options, mirror_axes=mirror_axes),
        outputs=replace(structures.outputs, masked=card.outputs.masked),
    )


def _describe_labels(structures: Structures) -> tuple[dict[int, str], dict[str, int]]:
    """Return the names by label value and the values by meaning, reading nesting as nnU-Net's regions."""
    regions = {name: list(values) for name, values in structures.predicted_labels.items()}
    return read_labels({"labels": regions, "regions_class_order": structures.values})[1:]


def check_glioma_labels(structures: Structures) -> None:
    """Check that the label names include a glioma region.

    Args:
        structures: Structures to train on.

    Raises:
        InputError: No name in `structures` is that of a glioma region.
    """
    if not _describe_labels(structures)[1]:
        raise InputError(
            f"GlioSeg must know what the labels mean, and they are named {format_list(structures.names)}. "
            "Expected enhancing, core, whole, necrosis, edema or cavity, as in enhancing=4."
        )


def infer_task(card: ModelCard, is_masked: bool, warnings: list[TaskWarning]) -> str:
    """Infer the task of a model. GlioSeg strips the skull, so it needs a model of stripped scans.

    Args:
        card: The card with its inputs and outputs.
        is_masked: Whether the training scans are skull-stripped.
        warnings: Receives a message if that alone excludes the model from GlioSeg.

    Returns:
        "glioma" or "segmentation".
    """
    is_glioma = is_glioma_model((item.name for item in card.inputs), card.meanings)
    if is_glioma and not is_masked:
        message = (
            "These scans are not skull-stripped, so the model is not for GlioSeg unless you set a stage."
        )
        warnings.append(TaskWarning("not_skull_stripped", message))
    return "glioma" if is_glioma and is_masked else "segmentation"


def resolve_card_orientation(
    card: ModelCard, cases: Sequence[CaseStatistics], requested: str, is_mirrored: bool
) -> ModelCard:
    """Return the card of a model to fine-tune, with the orientation in which it receives `cases`.

    Args:
        card: The card of the model to fine-tune.
        cases: The training cases.
        requested: The value of `--orientation`.
        is_mirrored: Whether the fine-tuning keeps the model's mirroring.

    Returns:
        A card that states its orientation, unless that cannot matter for the fine-tuned model either.

    Raises:
        InputError: Nothing states the orientation and it could matter for a case.
    """
    codes = {resolve_orientation(card, requested, get_stored_orientation(case.body)) for case in cases}
    orientation = get_orientation(card, requested)
    if orientation is None and is_mirrored:
        return card
    if orientation == STORED and len(codes) > 1:
        return replace(card, preprocessing=replace(card.preprocessing, declared_orientation=STORED))
    return card.with_orientation(min(codes))


def infer_fine_tuning_requirements(
    card: ModelCard, structures: Structures, name: str
) -> BrainRequirements | None:
    """Infer the preparation of the scans for fine-tuning a model.

    Args:
        card: Card of the pretrained model.
        structures: Structures to train on, which may be of another organ.
        name: Name of the fine-tuned model.

    Returns:
        The brain preparation requirements, or `None` if there are none.
    """
    tuned = with_outputs(card, structures, name)
    is_glioma = is_glioma_model((item.name for item in tuned.inputs), tuned.meanings)
    return infer_brain_requirements(replace(tuned, task=card.task if is_glioma else "segmentation"))


def record_skull_stripping(card: ModelCard, is_whole_head: bool) -> ModelCard:
    """Record in a card that its training scans were not skull-stripped, if it implies otherwise.

    Args:
        card: Card of the trained model.
        is_whole_head: Whether the training scans show the whole head.

    Returns:
        A copy with `skull_stripped` False if the card implies stripped scans and `is_whole_head`
        contradicts it, and `None` otherwise.
    """
    card = replace(card, preprocessing=replace(card.preprocessing, skull_stripped=None))
    requirements = infer_brain_requirements(replace(card, automatic=False))
    if is_whole_head and requirements and requirements.skull_stripped:
        return replace(card, preprocessing=replace(card.preprocessing, skull_stripped=False))
    return card
