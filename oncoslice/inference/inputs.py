"""Matching of scans to a model's inputs, and validation of their orientation and modality."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import SimpleITK as sitk

from oncoslice.core.errors import InputError
from oncoslice.datasets.sequence_classifier import get_input_name
from oncoslice.imaging.checks import MODALITY_KEY, check_intensities, check_mri, sample_voxels
from oncoslice.imaging.geometry import Grid
from oncoslice.imaging.io.paths import get_itk_path
from oncoslice.imaging.io.read import NIFTI_SUFFIXES, ImageSource
from oncoslice.imaging.suv.conversion import check_pet, estimate_tissue_level
from oncoslice.inference.options import InferenceOptions
from oncoslice.models.card import Input, ModelCard
from oncoslice.models.requirements import get_orientation, resolve_orientation

MAX_CLIP_RATIO = 20
"""The maximum ratio of a scan's tissue level to the upper clipping value of its channel."""


def match_names(card: ModelCard, input_names: Iterable[str]) -> dict[str, str]:
    """Match the names of scans to a model's inputs.

    Args:
        card: The model's card.
        input_names: Each is an input's name, a synonym, a channel index, or empty for channel 0.

    Returns:
        The element of `input_names` for each input of the model that has one.

    Raises:
        InputError: If an input is unknown, missing or duplicated, or the model needs a point prompt.
    """
    if card.needs_point and any(item.modality == "mask" for item in card.inputs):
        raise InputError(f"'{card.name}' corrects an outline. It runs for --add-point and --remove-point.")
    if card.needs_point:
        raise InputError(f"'{card.name}' needs a point in each lesion. Run it with `oncoslice {card.task}`.")
    names = [item.name for item in card.inputs]
    matches: dict[str, str] = {}
    for name in input_names:
        synonym, index = get_input_name(name), int(name or 0) if (name or "0").isdecimal() else len(names)
        candidates = [n for n in names if n == name] + [n for n in names if n.lower() == name.lower()]
        candidates += [n for n in names if synonym and get_input_name(n) == synonym]
        same_modality = [item.name for item in card.inputs if item.modality == synonym]
        candidates += same_modality if len(same_modality) == 1 else []
        match = [*candidates, *names[index:], name][0]
        if match in matches:
            raise InputError(f"The input {match} was given twice.")
        matches[match] = name
    card.check_inputs(matches)
    return matches


def get_stored_orientation(image: sitk.Image | sitk.ImageFileReader | Grid) -> str:
    """Return the nearest anatomical direction of each index axis.

    Args:
        image: An image, a reader that has read the header, or a grid.

    Returns:
        The axis code in (x, y, z) order, such as "LPS".
    """
    direction = image.direction.ravel().tolist() if isinstance(image, Grid) else image.GetDirection()
    return str(sitk.DICOMOrientImageFilter.GetOrientationFromDirectionCosines(direction))


def check_orientation(card: ModelCard, options: InferenceOptions, source: ImageSource) -> None:
    """Check, without reading voxels, that the model's orientation is stated or cannot matter.

    Args:
        card: The model's card.
        options: The options of the run.
        source: The model's first input. DICOM and unreadable files are assumed to be axial.

    Raises:
        InputError: If the run would need `--orientation`.
    """
    if get_orientation(card, options.orientation):
        return
    stored = "LPS"
    if isinstance(source, sitk.Image):
        stored = get_stored_orientation(source) if source.GetDimension() == 3 else stored
    elif str(source).lower().endswith((*NIFTI_SUFFIXES, ".nrrd", ".nhdr", ".mha", ".mhd")):
        with suppress(RuntimeError, OSError), get_itk_path(Path(source).expanduser()) as alias:
            reader = sitk.ImageFileReader()
            reader.SetFileName(alias)
            reader.ReadImageInformation()
            stored = get_stored_orientation(reader) if reader.GetDimension() == 3 else stored
    resolve_orientation(card, options.orientation, stored)


def check_modality(item: Input, image: sitk.Image) -> None:
    """Check that a scan has the modality and units of a model's input.

    Args:
        item: The model's input.
        image: The scan.

    Raises:
        InputError: If its values or its DICOM header indicate another modality or unit.
    """
    if item.modality == "mr":
        check_mri(image, item.name)
    elif item.modality == "pet":
        check_pet(image, item.name)
    elif item.modality == "ct":
        _check_ct(item, image)
    clip = item.normalization.clip
    is_bounded = clip and clip[0] >= 0 and item.modality != "pet"
    if clip and is_bounded and (level := estimate_tissue_level(image)) > MAX_CLIP_RATIO * clip[1]:
        raise InputError(
            f"{item.name} has values near {level:.4g}, and the model was trained on values from "
            f"{clip[0]:.4g} to {clip[1]:.4g}. Check its modality and units: a PET must be in SUV."
        )


def _check_ct(item: Input, image: sitk.Image) -> None:
    """Check a CT. A channel with a non-negative range is named "CT" only for nnU-Net's normalization."""
    values = sample_voxels(image)
    if values.min() >= 0 or values.min() == values.max():
        check_intensities(image, item.name)
    if item.normalization.clip is None or item.normalization.clip[0] < 0:
        modality = image.GetMetaData(MODALITY_KEY) if image.HasMetaDataKey(MODALITY_KEY) else "CT"
        if modality != "CT":
            raise InputError(f"{item.name} is a {modality} scan according to its DICOM header, not a CT.")
        if values.min() >= 0:
            raise InputError(f"{item.name} has no negative values, so it is not a CT in Hounsfield units.")
