"""Interpretation of the label names and channel names of third-party models."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace

from oncoslice.core.errors import ModelError
from oncoslice.datasets.sequence_classifier import MR_SEQUENCES, get_input_name
from oncoslice.models.card import GENERIC_TASK, Input, Modality, ModelCard

_LABEL_SYNONYMS = {
    "enhancing": "enhancing enhancingtumor enhancingtissue enhancingcore et tumorce contrastenhancingtumor "
    "gdenhancingtumor residualtumor residual",
    "non_enhancing_core": "necrosis necrotic necroticcore necrotictumorcore ncr netc ncrnet nonenhancing "
    "nonenhancingtumor nonenhancingcore nonenhancingtumorcore necroticandnonenhancingtumorcore",
    "flair_hyperintensity": "edema oedema ed snfh peritumoraledema flairchanges flairhyperintensity "
    "surroundingnonenhancingflairhyperintensity",
    "cavity": "cavity resectioncavity rc",
    "tumor_core": "tumorcore tc core",
    "whole_tumor": "wholetumor wt whole",
    "tumor": "tumor",
}
_PET_NAME = re.compile(r"(?<![a-z])(pet|pt|suv(bw)?|fdg|psma)(?![a-z])", re.IGNORECASE)


def classify_label_name(name: str) -> str | None:
    """Return the glioma compartment for a label name.

    Args:
        name: The label name, in any letter case.

    Returns:
        The compartment, such as "flair_hyperintensity" for "Edema", or `None` if unknown.
    """
    letters = re.sub(r"\(.*?\)|[^a-z0-9]", "", name.lower().replace("tumour", "tumor"))
    return next((key for key, synonyms in _LABEL_SYNONYMS.items() if letters in synonyms.split()), None)


def get_modality(name: str) -> Modality:
    """Return the modality that the input `name` implies.

    Args:
        name: The name of a model input.

    Returns:
        "mr", "ct", "pet" or "other".
    """
    meaning = get_input_name(name)
    if meaning in (*MR_SEQUENCES, "preop_t1ce") or name.lower() in ("mr", "mri"):
        return "mr"
    return "ct" if meaning == "ct" else "pet" if meaning == "pet" else "other"


def is_glioma_model(inputs: Iterable[str], meanings: Iterable[str]) -> bool:
    """Check whether a model segments glioma.

    Args:
        inputs: The input names.
        meanings: The meanings of the labels.

    Returns:
        Whether all `inputs` are brain MRI sequences and `meanings` has a compartment other than "tumor".
    """
    is_mri = all(get_input_name(name) not in (None, "ct", "pet") for name in inputs)
    return is_mri and bool({*meanings} - {"tumor"})


def detect_pet_channel(item: Input) -> Input:
    """Detect a PET input from its name or its training statistics.

    Authors name a PET channel "CT" to select nnU-Net's fixed normalization. In lesions, SUVs start near
    zero and have a long upper tail; Hounsfield units that are all positive do not.

    Args:
        item: The model input.

    Returns:
        `item`, with the modality "pet" if detected. Otherwise an input named like "ct_1" may become "ct".
    """
    clip, mean = item.normalization.clip, item.normalization.mean
    if item.modality == "other" and re.fullmatch(r"ct_\d+", item.name.lower()) and clip and clip[1] > 3:
        item = replace(item, modality="ct")  # One of several channels named "CT", and not a mask.
    is_pet = item.modality == "other" and bool(_PET_NAME.search(item.name))
    if item.modality == "ct" and clip is not None:
        low, high = clip
        is_pet = 0 <= low < 5 and mean < 40 and 3 < high < 400 and high - mean > 1.5 * (mean - low)
    return replace(item, modality="pet") if is_pet else item


def rename_inputs(card: ModelCard, names: Mapping[str, str]) -> ModelCard:
    """Rename a model's inputs, and derive their modalities and the model's task from the new names.

    Args:
        card: The model's card.
        names: The new name of each input, by its channel number or its current name.

    Returns:
        The changed card.

    Raises:
        ModelError: If a channel does not exist, or two inputs would have one name.
    """
    inputs, settings = list(card.inputs), card.preprocessing
    indices = {item.name.lower(): index for index, item in enumerate(inputs)}
    for channel, name in names.items():
        index = int(channel) if channel.isdecimal() else indices.get(channel.lower(), len(inputs))
        if index >= len(inputs):
            channels = ", ".join(f"{number} ({item.name})" for number, item in enumerate(card.inputs))
            raise ModelError(f"The model '{card.name}' has no channel '{channel}'. It has {channels}.")
        item = card.inputs[index]
        modality = get_modality(name)
        if item.modality == "mask" or (item.modality == "mr" and modality == "other"):
            modality = item.modality
        inputs[index] = replace(item, name=name, modality=modality)
    renamed = {old.name: new.name for old, new in zip(card.inputs, inputs, strict=True)}
    pair = settings.subtraction and (renamed[settings.subtraction[0]], renamed[settings.subtraction[1]])
    settings = replace(settings, mask_input=renamed.get(settings.mask_input or ""), subtraction=pair)
    card = replace(card, inputs=tuple(inputs), preprocessing=settings)
    return detect_glioma_task(card) if names and card.automatic else card


def detect_glioma_task(card: ModelCard) -> ModelCard:
    """Assign the task "glioma" to a card that has no task, if its inputs and labels fit.

    Args:
        card: The model card.

    Returns:
        A copy with that task and a stage, or `card` itself.
    """
    if card.task != GENERIC_TASK or not is_glioma_model((item.name for item in card.inputs), card.meanings):
        return card
    stage = "postop" if "cavity" in card.meanings else "preop"
    return replace(card, task="glioma", stages=card.stages or (stage,))
