"""The orientation and the preparation that a model requires of its scans, inferred from its card."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from oncoslice.core.errors import InputError
from oncoslice.datasets.sequence_classifier import get_input_name
from oncoslice.models.card import MASKED_SCHEMES, Input, ModelCard
from oncoslice.models.orientation import AUTO, AXIS_LETTERS, STORED
from oncoslice.models.vocabulary import is_glioma_model

BRAIN_BOX_ML = (1500.0, 4800.0)
"""The volume range of a skull-stripped brain's bounding box. That of a whole head is larger."""
_EXTRACRANIAL = re.compile(
    r"prostat|(peripheral|transition).?zone|liver|hepat|kidney|renal|pancrea|spleen|breast|rect(um|al)|cervi"
    r"|uter(us|ine)|bladder|pelvi|abdom|cardi|heart|lung|spin(e|al)|vertebra|knee|femur|muscle|(?<!glio)sarcom"
    r"|pharyn|neck|parotid|orbit|skull(?!.?strip)|scalp|schwannoma|vestib|meatal|cochlea",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class BrainRequirements:
    """The preparation that a model requires besides registration, if its inputs are scans of a head."""

    is_certain: bool
    """False if the card also fits a model of another organ. The scan must then show a whole brain."""
    skull_stripped: bool
    """Whether voxels outside the brain must be zero, unless the model has a brain mask input."""
    brain_input: str | None
    """The name of the input that receives the brain mask."""
    masks_output: bool
    """Whether a whole-head model's labels outside the brain are removed."""


def get_orientation(card: ModelCard, requested: str = AUTO) -> str | None:
    """Return the stated orientation: from the model's files, else `requested`, else its installation.

    Args:
        card: The model's card.
        requested: The `orientation` option.

    Returns:
        An axis code, "stored", or `None` if nothing states the orientation.
    """
    if card.preprocessing.orientation != "native":
        return card.preprocessing.orientation
    return card.preprocessing.declared_orientation if requested == AUTO else requested


def resolve_orientation(card: ModelCard, requested: str, stored: str) -> str:
    """Return the axis code in which the model receives a scan.

    Args:
        card: The model's card.
        requested: The `orientation` option.
        stored: The axis code of the scan as it is stored.

    Returns:
        An axis code.

    Raises:
        InputError: If nothing states the orientation and the result could depend on it.
    """
    if orientation := get_orientation(card, requested):
        return stored if orientation == STORED else orientation
    patch_size = card.preprocessing.patch_size or (2, 2, 2)
    if not all(letter in letters for letter, letters in zip(stored, AXIS_LETTERS, strict=True)):
        cause = f"the scan's axes ({stored}) are not in x, y, z order"
    elif any(size > 1 and axis not in card.network.mirror_axes for axis, size in enumerate(patch_size)):
        cause = "it was not trained with mirroring on every axis"
    else:
        return stored
    raise InputError(
        f"The model '{card.name}' does not state the orientation of its training scans, and {cause}. "
        "Give that orientation, such as --orientation RAS or LPS, or give --orientation stored to use the "
        "scan as stored, as nnU-Net does. In Slicer, set Orientation below the model."
    )


def infer_brain_requirements(card: ModelCard) -> BrainRequirements | None:
    """Infer the preparation that a model needs.

    Args:
        card: The model's card, of any release.

    Returns:
        The requirements, or `None` if the model's inputs are never skull-stripped or registered.
    """
    preprocessing, inputs = card.preprocessing, card.inputs
    modalities = {item.modality for item in inputs}
    is_masked = any(item.normalization.scheme in MASKED_SCHEMES for item in inputs)
    if card.task == "brain" or modalities - {"mr", "mask", "other"} or not (is_masked or "mr" in modalities):
        return None
    brain_input = next((item.name for item in inputs[1:] if get_input_name(item.name) == "brain"), None)
    if preprocessing.method == "raidionics":
        is_glioma = card.task == "glioma" or is_glioma_model((item.name for item in inputs), card.meanings)
        is_certain = is_glioma or brain_input is not None
        return BrainRequirements(is_certain, False, brain_input, is_glioma and brain_input is None)
    is_glioma, has_flair = card.task == "glioma", _has_flair(inputs)
    description = " ".join([card.title, *(segment.name for segment in card.segments)])
    if _EXTRACRANIAL.search(description) and not (is_glioma and (has_flair or brain_input)):
        return None
    is_stripped = preprocessing.skull_stripped
    if is_stripped is None:
        # nnU-Net normalizes within a mask if cropping to the non-zero voxels removed 25% of its scans.
        # OncoSlice's own glioma models are always trained on skull-stripped scans.
        is_from_nnunet = preprocessing.method == "nnunet" and card.automatic
        is_stripped = is_masked or bool(brain_input) or (is_glioma and not is_from_nnunet)
    is_certain = is_stripped and (is_glioma or has_flair)
    return BrainRequirements(is_certain, is_stripped, brain_input if is_stripped else None, False)


def record_training_extent(card: ModelCard, extent_mm: Sequence[float]) -> ModelCard:
    """Set `skull_stripped` where the size of the training scans contradicts what the card implies.

    A head on a zero background is also normalized within a mask, and a tightly cropped brain is not.

    Args:
        card: The model's card.
        extent_mm: The median size of the non-zero box of the training scans.

    Returns:
        The card, which is unchanged if there is no contradiction.
    """
    requirements, box_ml = infer_brain_requirements(card), math.prod(extent_mm) / 1000
    if requirements is None:
        return card
    if requirements.skull_stripped:
        is_head = not requirements.is_certain and box_ml > BRAIN_BOX_ML[1]
        return card.with_preprocessing(skull_stripped=False) if is_head else card
    is_brain = card.task == "glioma" and BRAIN_BOX_ML[0] < box_ml < BRAIN_BOX_ML[1]
    return card.with_preprocessing(skull_stripped=True) if is_brain else card


def _has_flair(inputs: Sequence[Input]) -> bool:
    return any(item.required and get_input_name(item.name) == "flair" for item in inputs)
