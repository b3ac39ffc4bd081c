"""Selection of the cases and scans to train on, and reading of a case's scans."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import SimpleITK as sitk

from oncoslice.core.errors import InputError
from oncoslice.core.warnings import TaskWarning
from oncoslice.datasets.cases import Case, CaseCollection, canonicalize_name, classify_image_name, format_list
from oncoslice.datasets.discovery import find_cases
from oncoslice.datasets.pseudonyms import NAME_ON_DISK
from oncoslice.datasets.sequence_classifier import get_input_name
from oncoslice.imaging.checks import check_intensities, check_mri
from oncoslice.imaging.io.read import read_image, read_mask
from oncoslice.imaging.suv.conversion import check_pet
from oncoslice.models.card import Input, ModelCard
from oncoslice.models.vocabulary import get_modality

Images = dict[str, sitk.Image]
MODALITY_CHECKS = {"mr": check_mri, "pet": check_pet}
REFERENCE_INPUTS = ("t1ce", "ct")
"""Inputs that are sorted first, because results are on the grid of the first input."""


def find_training_cases(source: str | Path, output_directory: Path) -> CaseCollection:
    """Find the cases of a training data set.

    Args:
        source: Path of the data set.
        output_directory: Directory to exclude if it is among the case directories.

    Returns:
        The remaining cases.
    """
    data, root = find_cases(source), Path(source).expanduser()
    cases = [case for case in data.cases if (root / case.name).resolve() != output_directory.resolve()]
    return replace(data, cases=cases)


def get_name_on_disk(case: Case) -> str:
    """Return a case's name without pseudonyms. Splits and digests use it, and never show it.

    Args:
        case: Case that may be pseudonymized.

    Returns:
        The `NAME_ON_DISK` field, or else `case.name`.
    """
    return case.fields.get(NAME_ON_DISK, case.name)


def choose_inputs(
    data: CaseCollection,
    requested_names: Sequence[str],
    base_card: ModelCard | None,
    warnings: list[TaskWarning],
    stored_names: Sequence[str] = (),
) -> dict[str, Input]:
    """Choose the inputs to read.

    Args:
        data: The training cases.
        requested_names: The names that the user gave. If empty, the scans that most cases have are chosen.
        base_card: The card of the model to fine-tune, if any.
        warnings: Receives a message about unused scans.
        stored_names: The inputs of the run being resumed. Their spelling and channel order are kept.

    Returns:
        The inputs, each by a name that `Case.get_image_path` resolves.

    Raises:
        InputError: A name matches no scan or is repeated, or the inputs do not fit `base_card`.
    """
    standard_names = _get_standard_names(data, [item.name for item in base_card.inputs] if base_card else [])
    counts = Counter(standard_names[name] for case in data.cases for name in case.images)
    common_names = [name for name in counts if 2 * counts[name] > len(data.cases)]
    names = list(requested_names or sorted(common_names, key=lambda name: name not in REFERENCE_INPUTS))
    is_resumed = {standard_names.get(canonicalize_name(name)) for name in stored_names} == {*names}
    if is_resumed and not (requested_names or base_card):
        names = list(stored_names)
    available = format_list(counts) or "none"
    if unknown := [name for name in names if not any(case.get_image_path(name) for case in data.cases)]:
        raise InputError(f"No case has a scan named {format_list(unknown)}. There are: {available}.")
    if not names:
        raise InputError(f"No scan is common to most cases. Specify the inputs. There are: {available}.")
    if len(set(map(canonicalize_name, names))) < len(names):
        raise InputError(f"An input is given twice in {format_list(names)}.")
    inputs = {name: Input(name, "mask" if _is_mask(name) else get_modality(name)) for name in names}
    if base_card is not None:
        inputs = _bind_inputs(base_card, names, is_explicit=bool(requested_names))
    used_names = {standard_names.get(canonicalize_name(name), name) for name in inputs}
    if not requested_names and (
        unused := [f"{n} ({counts[n]} cases)" for n in counts if n not in used_names]
    ):
        warnings.append(TaskWarning("unused_scans", f"These scans are not used: {format_list(unused)}."))
    return inputs


def _get_standard_names(data: CaseCollection, model_inputs: Sequence[str]) -> dict[str, str]:
    """Map each image name to the input that it describes, unless a case has two images of that input."""
    input_names = {name: classify_image_name(name) or name for name in data.image_names}
    counters = (Counter(input_names[name] for name in case.images) for case in data.cases)
    repeated = {name for counts in counters for name in counts if counts[name] > 1}
    reserved = set(map(canonicalize_name, model_inputs))
    return {old: old if new in repeated or old in reserved else new for old, new in input_names.items()}


def _is_mask(name: str) -> bool:
    has_mask_suffix = canonicalize_name(name).endswith(("mask", "_seg"))
    return has_mask_suffix or get_input_name(name) in ("brain", "preop_mask")


def _bind_inputs(card: ModelCard, names: Sequence[str], is_explicit: bool) -> dict[str, Input]:
    """Match scans to a model's inputs by name. A single explicit scan matches a single input of any name."""
    if len(names) == len(card.inputs) == 1 and is_explicit:
        return {names[0]: card.inputs[0]}
    names_by_key = {get_input_name(name) or canonicalize_name(name): name for name in names}
    keyed_inputs = ((get_input_name(item.name) or canonicalize_name(item.name), item) for item in card.inputs)
    inputs = {names_by_key[key]: item for key, item in keyed_inputs if key in names_by_key}
    expected = f"The model '{card.name}' takes {format_list(item.name for item in card.inputs)}"
    if missing := [item.name for item in card.inputs if item.required and item not in inputs.values()]:
        raise InputError(f"{expected}. There is no {format_list(missing)} among {format_list(names)}.")
    if is_explicit and (unexpected := [name for name in names if name not in inputs]):
        raise InputError(f"{expected}, and not {format_list(unexpected)}.")
    return inputs


def read_inputs(case: Case, inputs: dict[str, Input], warnings: list[TaskWarning]) -> Images:
    """Read a case's scans, and check each against the modality of its input.

    Args:
        case: The case.
        inputs: The model's inputs, by their names in the data set.
        warnings: Receives the readers' warnings.

    Returns:
        The images, by the model's input names.

    Raises:
        InputError: A scan is unreadable or has implausible intensities.
    """
    images = {}
    for name, item in inputs.items():
        path, title = case.get_image_path(name) or "", f"The {name} of {case.name}"
        if item.modality == "mask":
            images[item.name] = read_mask(path, title, warnings).labels
        else:
            images[item.name] = read_image(path, title, warnings)
            MODALITY_CHECKS.get(item.modality, check_intensities)(images[item.name], title)
    return images
